"""Background work spends nothing that it could have foreseen to be in vain."""

from evals.budgets.calls import judge_in_background
from evals.budgets.judge_requests import prepare_request
from evals.budgets.ledger import hold_for_subject
from evals.evaluators.queries import find_version
from evals.results.storage import Requester
from evals.results.subjects import find_subject
from evals.scoring.kinds import SubjectKind
from tests.evals.sampling.driver import OTHER_RULE, RULES
from tests.portal.traces.spans import run_id
from tests.support.judge_setup import MODEL, evaluation, sampling
from tests.support.pages import words
from tests.support.provider import hang_up, http_error, level
from tests.support.requests import price


def test_a_second_rule_does_not_pay_again_for_a_call_that_was_lost(judged, provider):
    provider.answer = hang_up()
    judged.set_rule("helpful")
    judged.arrive(1)
    judged.slot()
    judged.clock.advance(seconds=60)
    judged.set_rule("helpful", rule_id=OTHER_RULE)
    judged.slot()
    assert len(provider.requests) == 1


def test_a_refused_key_pauses_jobs_until_a_call_succeeds(judged, provider):
    provider.answer = http_error(401)
    judged.set_rule("helpful")
    judged.arrive(1, 2, 3, 4)
    judged.slot()
    judged.slot()
    assert len(provider.requests) == 1
    provider.answer = level("yes")
    judged.team.api.write("/evaluation/evaluate", evaluation(1))
    judged.slot()
    assert len(judged.scored()) == 4


def test_a_paused_job_says_until_when_and_how_to_end_it_and_uses_no_allowance(judged, provider):
    provider.answer = http_error(404)
    judged.set_rule("helpful")
    judged.arrive(1, 2, 3)
    judged.slot()
    judged.arrive(4)
    judged.slot()
    window = {"from": "2026-01-01T00:00:00Z", "to": "2026-02-01T00:00:00Z"}
    (job,) = judged.team.api.read("/evaluation/jobs", **window, status="waiting")["jobs"]
    assert (job["retry_reason"], job["plan_admission"], len(provider.requests)) == ("judge_paused", None, 3)
    (pause,) = judged.team.api.read("/evaluation/judge")["pauses"]
    for said in ("paused until", "judge_request_rejected", "To end the pause"):
        assert said in pause["message"]
    assert pause["message"] in job["explanation"]
    for page in ("sampling/", "settings/budgets/", ""):
        assert "paused until" in words(judged.team.browser().get(f"/p/support/{page}"))
    provider.answer = level("yes")
    judged.clock.advance(minutes=10)
    judged.slot()
    assert len(judged.scored()) == 1


def test_work_waits_for_money_that_a_live_call_will_give_back(judged):
    judged.arrive(1, 2)
    judged.team.do("set_model_price", **price(MODEL))
    judged.team.do("set_evaluation_budget", daily_count_limit=9, spend_limit_usd="0.05")
    version, who = find_version(judged.project, "helpful", 1), Requester("workspace", "Tests")
    first, second = (find_subject(judged.project, SubjectKind.RUN, run_id(trace)) for trace in (1, 2))
    hold_for_subject(version, first, prepare_request(version, first), who)
    assert judge_in_background(version, second, who, judged.clock.now).state == "delayed"


def test_zero_tokens_are_no_known_cost(judged, provider):
    judged.arrive(1)
    judged.team.do("set_model_price", **price(MODEL))
    provider.answer = level("yes", tokens=(0, 0))
    judged.team.api.write("/evaluation/evaluate", evaluation(1))
    (day,) = judged.team.api.read("/evaluation/spending")["days"]
    assert (day["charged_usd"], day["held_usd"]) == (None, "0.03")


def test_a_rule_s_preview_prices_its_backlog_and_shows_a_run_that_it_picks(judged):
    judged.arrive(1, 2, user="ana")
    judged.arrive(3, at=5000)
    judged.team.do("set_model_price", **price(MODEL))
    details = judged.team.api.preview(RULES, sampling("helpful", filter={"user_id": "ana"}), method="PUT")[
        "details"
    ]
    assert details["picks_already_stored"] == "2 runs to score: 2 paid calls, for at most $0.06 in all"
    assert details["judge_request"]["subject_ref"] == run_id(2)

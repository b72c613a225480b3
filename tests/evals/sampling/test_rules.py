import pytest

from evals.budgets import calls
from tests.evals.sampling.driver import RULES
from tests.portal.traces.spans import turn
from tests.support.judge_setup import MODEL, RULE_ID, evaluation, sampling
from tests.support.provider import level
from tests.support.requests import exact, price, rule
from tests.support.team import refusal

TEN_PERCENT = {
    "evaluator": {"evaluator_id": "task_completion", "version": 1},
    "subject_kind": "SUBJECT_KIND_AGENT_RUN",
    "rule_id": "00000000-0000-4000-8000-000000000010",
    "sampling_rate": 0.1,
    "per_tick_limit": 50,
    "enabled": True,
}


def test_nothing_is_scored_until_a_rule_is_confirmed(sampler):
    api, origin = sampler.key()
    sampler.team.do("create_evaluator", **rule("task_completion"))
    sampler.arrive(*range(1, 101))
    preview = api.preview(RULES, TEN_PERCENT, method="PUT")
    sampler.slot()
    assert (sampler.states(), sampler.rules()) == ({}, [])

    assert api.send(RULES, TEN_PERCENT, method="PUT", token=preview["confirm_token"]).status_code == 200
    sampler.slot()
    assert 3 <= len(sampler.scored()) <= 20
    assert preview["details"]["picks_already_stored"] == f"{len(sampler.scored())} runs to score"
    [stored] = api.read(RULES)["rules"]
    assert stored.items() >= TEN_PERCENT.items()
    assert (stored["budget_origin"]["origin"], stored["budget"]["status"]) == (origin, "unlimited")


def test_a_slot_starts_at_most_the_limit_and_the_rest_follow(sampler):
    sampler.set_rule(per_tick_limit=2)
    sampler.arrive(1, 2, 3, 4, 5)
    sampler.slot()
    sampler.slot(seconds=1)
    assert (sampler.states(), sampler.units()) == ({"done": 2, "queued": 3}, 2)
    sampler.slot()
    sampler.slot()
    assert sampler.states() == {"done": 5}


def test_jobs_that_still_run_count_against_the_limit(sampler):
    sampler.set_rule(per_tick_limit=2)
    sampler.arrive(1, 2, 3)
    sampler.tick()
    sampler.tick()
    assert sampler.states() == {"running": 2, "queued": 1}


@pytest.mark.parametrize("off", [{"enabled": False}, {"sampling_rate": 0}, {"per_tick_limit": 0}])
def test_a_rule_that_is_off_scores_nothing_and_resumes_at_no_second_charge(sampler, off):
    sampler.set_rule(per_tick_limit=1)
    sampler.arrive(1, 2)
    sampler.tick()
    assert not sampler.set_rule(**{"per_tick_limit": 1} | off)["active"]
    sampler.arrive(3)
    sampler.slot()
    assert (sampler.states(), sampler.scored(), sampler.units()) == ({"rule_stopped": 2}, set(), 1)

    sampler.set_rule()
    sampler.slot()
    assert (sampler.states(), sampler.units()) == ({"done": 3}, 3)


def test_deleting_cancels_what_is_left_and_keeps_results_and_jobs(sampler):
    sampler.set_rule(per_tick_limit=1)
    sampler.arrive(1, 2)
    sampler.slot()
    sampler.team.api.write(f"{RULES}/{RULE_ID}", method="DELETE")
    sampler.arrive(3)
    sampler.slot()
    assert (sampler.rules(), sampler.scored()) == ([], {1})
    assert [job["status"] for job in sampler.jobs(rule_id=RULE_ID)] == ["done", "cancelled"]
    assert refusal(sampler.team.api.send(f"{RULES}/{RULE_ID}", method="DELETE")) == (404, "not_found")

    sampler.set_rule()
    sampler.slot()
    assert sampler.scored() == {1, 2, 3}


def test_a_verdict_under_way_is_stored_after_its_rule_is_deleted(judged, provider, monkeypatch):
    def delete_then_send(*request, send=calls.send):
        judged.team.do("delete_eval_sampling_rule", rule_id=RULE_ID)
        return send(*request)

    monkeypatch.setattr(calls, "send", delete_then_send)
    judged.set_rule("helpful")
    judged.arrive(1, 2)
    judged.slot()
    assert (judged.states(), len(provider.requests)) == ({"done": 1, "rule_stopped": 1}, 1)


def test_a_new_version_replaces_the_waiting_jobs_of_the_old(sampler):
    sampler.set_rule(per_tick_limit=1)
    sampler.arrive(1, 2)
    sampler.slot()
    sampler.team.do("create_evaluator", **rule(value="No"))
    sampler.set_rule(evaluator=exact(version=2))
    sampler.slot()
    assert [job["status"] for job in sampler.jobs(version=1)] == ["done", "cancelled"]
    assert [job["status"] for job in sampler.jobs(version=2)] == ["done", "done"]


def test_sampling_does_not_spoil_a_confirmation_but_a_changed_rule_does(sampler):
    api, body = sampler.team.api, sampling("says_yes", sampling_rate=0.5)
    sampler.set_rule()
    first, second = (api.preview(RULES, body, method="PUT")["confirm_token"] for _ in range(2))
    sampler.arrive(1)
    sampler.slot()
    assert api.send(RULES, body, method="PUT", token=first).status_code == 200
    assert refusal(api.send(RULES, body, method="PUT", token=second)) == (409, "state_changed")


@pytest.mark.parametrize(
    ("wrong", "code"),
    [
        ({"sampling_rate": 1.1}, "invalid_argument"),
        ({"per_tick_limit": -1}, "invalid_argument"),
        ({"rule_id": "first"}, "invalid_argument"),
        ({"filter": {"score": "failed"}}, "invalid_argument"),
        ({"evaluator": exact(version="latest")}, "invalid_argument"),
        ({"evaluator": exact(version=2)}, "not_found"),
    ],
)
def test_a_wrong_rule_is_refused(sampler, wrong, code):
    assert refusal(sampler.team.api.send(RULES, sampling("says_yes") | wrong, method="PUT"))[1] == code


def test_a_rule_sees_only_its_own_project(sampler, outsiders):
    outsiders.do("create_evaluator", **rule())
    outsiders.do("upsert_eval_sampling_rule", **sampling("says_yes"))
    outsiders.record(*turn(2))
    sampler.set_rule()
    sampler.arrive(1)
    sampler.slot()
    assert (sampler.states(), sampler.scored()) == ({"done": 1}, {1})


def forecast(sampler, evaluator_id, **more):
    return sampler.team.api.preview(RULES, sampling(evaluator_id, **more), method="PUT")["details"][
        "forecast"
    ]


def test_the_forecast_follows_the_filter_and_the_rate(sampler):
    assert set(forecast(sampler, "says_yes").values()) == {None}
    sampler.arrive(*range(1, 9), user="ana")
    sampler.arrive(9, 10)
    sampler.clock.advance(days=2)
    expected = {"eligible_a_day": 4, "jobs_a_day": 2, "usd_a_day": "0", "most_usd_a_day": "0"}
    assert forecast(sampler, "says_yes", sampling_rate=0.5, filter={"user_id": "ana"}) == expected


def test_the_forecast_is_capped_by_the_limit_a_slot(sampler, settings):
    settings.SAMPLER_SLOT_SECONDS = 12 * 3600
    sampler.arrive(1, 2, 3)
    assert forecast(sampler, "says_yes", per_tick_limit=1)["jobs_a_day"] == 2


def test_the_forecast_prices_a_judge_only_from_what_is_known(judged, provider):
    def costs():
        seen = forecast(judged, "helpful")
        return seen["usd_a_day"], seen["most_usd_a_day"]

    judged.arrive(1, 2)
    assert costs() == (None, None)
    judged.team.do("set_model_price", **price(MODEL))
    assert costs() == (None, "0.06")
    provider.answer = level("yes", cost="0.004")
    judged.team.api.write("/evaluation/evaluate", evaluation(1))
    assert costs() == ("0.008", "0.06")

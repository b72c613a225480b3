"""An admin sets up paid judging in forms, and finds out from the pages alone why it stopped."""

from evals.backfills.tasks import judge_batches
from evals.models import SamplingRule
from tests.portal.traces.spans import run_id, turn
from tests.support.judge_setup import (
    MODEL,
    evaluation,
    judge,
    let_runs_settle,
    open_for_judging,
    sample,
    sampling,
)
from tests.support.pages import as_shown, confirmed, link, words
from tests.support.provider import hang_up, level
from tests.support.requests import price

BUDGETS, POLICY = "/p/support/settings/budgets/", "/p/support/settings/content-policy/"
SCORE = f"/p/support/score/?subject_kind=SUBJECT_KIND_AGENT_RUN&subject_ref={run_id()}"


def test_the_policy_s_preview_shows_what_would_leave_and_sends_nothing(team, provider):
    team.record(*turn(1, "Mail ana@example.com <b>now</b>"))
    team.do("create_evaluator", **judge())
    admin = team.browser()
    assert "Nothing may go to a judge" in words(admin.get(POLICY))
    form = {"allow": ["messages"], "redact": "\\w{1,20}@[\\w.]+\r\n\r\n"}
    shown = words(admin.post(f"{POLICY}change/", form))
    assert "Mail [redacted] <b>now</b>" in shown and "ana@" not in shown
    assert "not a valid RE2 pattern" in words(admin.post(f"{POLICY}change/", form | {"redact": "("}))
    confirmed(admin, f"{POLICY}change/", form)
    assert team.api.read("/evaluation/content-policy")["judge_transfer"]["redact"] == ["\\w{1,20}@[\\w.]+"]
    assert provider.requests == []


def test_a_judge_s_result_stands_on_the_proof_page_with_its_provenance(team, provider):
    team.record(*turn(1))
    open_for_judging(team, count=0)
    admin, form = team.browser(), {"evaluator": "helpful@1"}
    assert "is zero, so nothing is sent. Raise the daily count. Open Budgets" in words(
        confirmed(admin, SCORE, form)
    )
    confirmed(admin, f"{BUDGETS}budget/", {"daily_count_limit": 1, "spend_limit_usd": ""})
    provider.answer = level("no", cost="0.000123")
    page = words(admin.get(confirmed(admin, SCORE, form)["Location"]))
    for shown in (
        "The judge chose no",
        "scripted-judge-2026",
        "100 in, 5 out",
        "$0.000123, as the provider reported",
    ):
        assert shown in page


def test_the_budgets_page_tells_charged_from_held_and_unknown_from_zero(team, provider):
    team.record(*turn(1), *turn(2), *turn(3))
    open_for_judging(team, count=5)
    team.api.write("/evaluation/evaluate", evaluation(1))
    admin = team.browser()
    page = words(admin.get(BUDGETS))
    assert "1 call had no reported cost and no price" in page and "Unknown 1 of unknown cost" in page
    confirmed(admin, f"{BUDGETS}budget/", {"daily_count_limit": 5, "spend_limit_usd": "0.05"})
    assert "No price: its calls are refused" in words(admin.get(BUDGETS))
    confirmed(admin, f"{BUDGETS}price/", price(MODEL))
    team.api.write("/evaluation/evaluate", evaluation(2))
    provider.answer = hang_up()
    team.api.confirm("/evaluation/evaluate", evaluation(3))
    page = words(team.browser("viewer").get(BUDGETS))
    assert "Limit 5 Charged 2 Held 1 Left 2" in page
    assert "Does not cover another call Limit $0.05 Charged $0.00015 Held $0.03 Left $0.01985" in page
    assert "May have been sent $0.03 held" in page


def test_the_jobs_page_says_why_jobs_wait_and_where_to_change_it(team, provider):
    team.record(*turn(1), *turn(2), *turn(3))
    open_for_judging(team, count=1)
    team.api.write("/evaluation/sampling-rules", sampling(), method="PUT")
    let_runs_settle(team)
    sample(team)
    jobs = team.browser("viewer").get("/p/support/jobs/")
    assert "2 waiting : Today's paid evaluations are all charged or held" in words(jobs)
    assert link(jobs, "Raise the daily count") == BUDGETS
    assert "Blocked" in words(team.browser().get("/p/support/sampling/"))


def test_a_rule_s_form_saves_it_and_opens_unchanged(team, provider):
    open_for_judging(team)
    admin, new = team.browser(), "/p/support/sampling/new/"
    form = as_shown(admin.get(new).context["form"]) | {"percent": "7", "tool": "find", "feedback": "negative"}
    confirmed(admin, new, form)
    rule = SamplingRule.of(team.project).get()
    assert (rule.sampling_rate, rule.filter, rule.active) == (
        0.07,
        {"tool": "find", "feedback": "negative"},
        True,
    )
    change = link(admin.get("/p/support/sampling/"), "Change")
    details = admin.post(change, as_shown(admin.get(change).context["form"])).context["preview"].details
    assert details.before == details.proposed


def test_an_operation_limit_is_set_in_a_form_and_shows_when_used_up(team):
    admin = team.browser()
    confirmed(admin, f"{BUDGETS}operations/", {"origin": "person:*", "daily_writes": 1})
    confirmed(admin, "/p/support/starter-evaluators/")
    assert "admin@support.example 1 1 Used up" in words(admin.get(BUDGETS))


def test_a_backfill_that_outruns_the_budget_says_why_and_can_be_finished(team, provider):
    team.record(*turn(1), *turn(2), *turn(3), *turn(4))
    open_for_judging(team, count=1)
    admin, form = team.browser(), {"evaluator": "helpful@1"}
    start = f"/p/support/backfills/new/?run_ids={run_id(1)}&run_ids={run_id(2)}&run_ids={run_id(3)}"
    assert "cannot be called" not in words(admin.get("/p/support/"))
    assert "Today's budget has 1 paid evaluation left" in words(admin.post(start, form))
    address = confirmed(admin, start, form)["Location"]
    judge_batches(0)
    ended, overview = admin.get(address), admin.get("/p/support/")
    assert "Ended with refusals 2 were refused" in words(ended) and "_" not in words(ended)
    assert link(ended, "Open Budgets") == link(overview, "Raise the daily count") == BUDGETS
    assert "the daily limit of 1 paid evaluation is reached" in words(admin.get(BUDGETS))
    assert "As things stand, it would be refused. Today's 1" in words(admin.post(start, form))

    confirmed(admin, f"{BUDGETS}budget/", {"daily_count_limit": 9})
    again = link(ended, "Score the rest")
    address = confirmed(admin, again, {})["Location"]
    judge_batches(0)
    assert "Done Scored 3 0 had a result already" in words(admin.get(address))
    assert len(provider.requests) == 3


def test_a_new_version_offers_to_take_over_the_rule_of_the_old(team, provider):
    open_for_judging(team)
    team.api.write("/evaluation/sampling-rules", sampling(), method="PUT")
    team.do("create_evaluator", **judge(question="Was it kind?"))
    admin, page = team.browser(), "/p/support/evaluators/helpful/"
    move = link(admin.get(page), "Move it to version 2")
    confirmed(admin, move, as_shown(admin.get(move).context["form"]))
    assert SamplingRule.of(team.project).get().evaluator.version == 2
    assert "still scores with" not in words(admin.get(page))


def test_a_preview_s_settings_name_the_evaluator(team, provider):
    team.record(*turn(1))
    team.do("create_evaluator", **judge() | {"display_name": "Was it of use"})
    shown = words(team.browser().post(SCORE, {"evaluator": "helpful@1"}))
    assert "Evaluator Was it of use, version 1" in shown and "helpful, version" not in shown

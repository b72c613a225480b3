"""A judge that keeps failing is left alone, holds nothing that it cannot have cost, and can be retried."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from evals.budgets.ledger import begin_sending
from evals.models import BackfillBatch
from portal.core.models import AuditEntry
from tests.evals.budgets.helpers import ask, backfill, counts, hold, listed, money, outcome, progress, scored
from tests.portal.runs.erasure.planted_data import finish_erasures
from tests.portal.traces.spans import run_id, turn
from tests.support.judge_setup import MODEL, evaluation, judge
from tests.support.pages import confirmed, link, words
from tests.support.provider import completion, hang_up, http_error, level, with_usage
from tests.support.provider import refusal as refuses
from tests.support.requests import exact, price
from tests.support.team import refusal

pytestmark = pytest.mark.slow

SETTLE = "/evaluation/attempts/settle"
FREE = {"cost_usd": "0", "reason": "Not on the bill"}


@pytest.fixture
def priced(ready):
    """Eight runs, $0.03 a call and $1 a month."""
    ready.record(*(span for trace in range(4, 9) for span in turn(trace, f"Is parcel {trace} in?")))
    ready.do("set_model_price", **price(MODEL))
    ready.do("set_evaluation_budget", daily_count_limit=100, spend_limit_usd=1)
    return ready


def retry(team, started):
    team.api.write(f"/evaluation/backfills/{started}/retry")
    return progress(team, started)


def test_a_wrong_model_is_asked_three_times_holds_nothing_and_can_be_retried(priced, provider):
    provider.answer = http_error(404)
    started = backfill(priced)
    view = progress(priced, started)
    assert (outcome(view), view["outcome"], view["failed"]) == (("done", 0, 3, 5), "failed", 3)
    assert [each["code"] for each in view["failures"]] == ["judge_request_rejected"]
    assert view["refusal"].startswith("judge_paused: ") and "create a new version" in view["refusal"]
    assert (len(provider.requests), money(priced), counts(priced)) == (3, ("0", "0", "1"), (3, 0))
    assert listed(priced, "attempts", unresolved=True) == []

    assert (retry(priced, started)["outcome"], len(provider.requests)) == ("failed", 4)

    provider.answer, admin = level("yes"), priced.browser()
    page = admin.get(f"/p/support/backfills/{started}/")
    assert "Failed" in words(page) and words(page).count("HTTP 404") == 1 and "Done" not in words(page)
    confirmed(admin, link(page, "Score the rest"), {})
    view = progress(priced, started)
    assert (outcome(view), view["outcome"], view["retryable"]) == (("done", 8, 0, 0), "complete", 0)
    assert refusal(priced.api.send(f"/evaluation/backfills/{started}/retry")) == (409, "nothing_to_retry")


@pytest.mark.parametrize(
    ("answer", "calls"), [(http_error(401), 1), (hang_up(), 5), (level("undeclared"), 5), (refuses(), 8)]
)
def test_how_many_like_failures_stop_a_backfill(priced, provider, answer, calls):
    provider.answer = answer
    assert (progress(priced, backfill(priced))["outcome"], len(provider.requests)) == ("failed", calls)


def test_failures_of_several_kinds_pause_a_backfill_and_each_is_named(priced, provider):
    answers = [completion("I think it is good"), completion("", finish_reason="length")]
    provider.answer = lambda _: answers[len(provider.requests) % 2]
    view = progress(priced, backfill(priced))
    causes = [(each["code"], each["subjects"]) for each in view["failures"]]
    assert (causes, view["refused"]) == ([("judge_reply_cut", 3), ("judge_reply_invalid", 2)], 3)


def test_a_backfill_of_the_release_that_kept_no_failures_is_not_complete(ready, provider):
    provider.answer = refuses()
    started = backfill(ready)
    failed = progress(ready, started)["failed"]
    BackfillBatch.objects.update(failure=None, subject_refs=[])
    migration = import_module("evals.migrations.0012_backfill_failures")
    migration.name_failures(apps, SimpleNamespace(connection=connection))
    view = progress(ready, started)
    assert (view["outcome"], view["failed"]) == ("failed", failed)
    assert "start a new backfill" in view["failures"][0]["message"]
    assert "evaluator=helpful" in link(
        ready.browser().get(f"/p/support/backfills/{started}/"), "Score the rest"
    )


def test_a_retry_gets_past_the_subjects_that_fail_by_themselves(priced, provider):
    newest = ("parcel 8", "parcel 7", "parcel 6")
    provider.answer = lambda body: (
        http_error(400) if any(each in str(body) for each in newest) else level("yes")
    )
    started = backfill(priced)
    assert progress(priced, started)["scored"] == 0
    view = retry(priced, started)
    assert (outcome(view), view["outcome"]) == (("done", 5, 3, 0), "incomplete")


def test_another_judge_goes_on_and_a_verdict_ends_the_pause(priced, provider):
    priced.do("create_evaluator", **judge("other"))
    provider.answer = http_error(404)
    progress(priced, backfill(priced))
    provider.answer = level("yes")
    scored(priced, 1, "other")
    assert [each["evaluator"] for each in priced.api.read("/evaluation/judge")["pauses"]] == [
        exact("helpful")
    ]
    scored(priced, 1)
    assert priced.api.read("/evaluation/judge")["pauses"] == []


@pytest.mark.parametrize(("down_for", "ending"), [(1, "complete"), (60, "failed")])
def test_a_backfill_waits_out_a_short_outage_with_few_calls(clock, priced, provider, down_for, ending):
    priced.do("set_evaluation_budget", daily_count_limit=100, spend_limit_usd=None)
    provider.answer = http_error(503)
    started = backfill(priced)
    view = progress(priced, started)
    assert (view["status"], view["pause"]["code"], len(provider.requests)) == (
        "running",
        "judge_unavailable",
        5,
    )
    for step in range(1, 9):
        clock.advance(minutes=3)
        provider.answer = http_error(503) if step < down_for else level("yes")
        view = progress(priced, started)
    assert view["outcome"] == ending
    assert len(provider.requests) <= 13


def test_after_a_pause_one_call_at_a_time_tries_the_judge(priced, provider):
    provider.answer = http_error(401)
    ask(priced, 1)
    priced.do("create_evaluator", **judge("other"))
    assert [each["evaluator"] for each in priced.api.read("/evaluation/judge")["pauses"]] == [None]
    begin_sending(hold(priced, 2)[0], 100)
    assert (progress(priced, backfill(priced))["status"], len(provider.requests)) == ("running", 1)


def test_an_experiment_says_why_it_has_no_scores_and_can_be_retried(priced, provider):
    provider.answer = http_error(404)
    variant = {"name": "all", "runs": [{"case_id": str(n), "run_id": run_id(n)} for n in range(1, 6)]}
    wanted = {"case_attribute": "case", "variants": [variant], "evaluators": [exact("helpful")]}
    started = priced.do("create_experiment", experiment_id="e", **wanted).backfills[0].backfill_id
    progress(priced, started)
    report = priced.api.read("/evaluation/experiments/e")
    assert (report["incomplete"], report["backfills"][0]["outcome"]) == (True, "failed")
    assert "HTTP 404" in words(priced.browser().get("/p/support/experiments/e/"))
    provider.answer = level("yes")
    retry(priced, started)
    report = priced.api.read("/evaluation/experiments/e")
    assert (report["incomplete"], report["variants"][0]["metrics"][0]["scored"]) == (False, 5)


@pytest.mark.django_db(transaction=True)
def test_an_erased_conversation_does_not_wait_for_a_retry_under_its_name(ready, provider):
    ready.record(*turn(9, session="ana@example.com"))
    provider.answer = http_error(404)
    wanted = {"subject_kind": "SUBJECT_KIND_CONVERSATION", "filter": {"run_ids": [run_id(9)]}}
    progress(ready, ready.do("create_backfill", evaluator=exact("helpful"), **wanted).backfill_id)
    (name,) = BackfillBatch.objects.get().subject_refs
    ready.do("erase_conversation", conversation_id=name, reason="Asked")
    finish_erasures()
    assert name not in BackfillBatch.objects.get().subject_refs


def test_an_admin_settles_what_nothing_proves_and_it_is_audited(priced, provider):
    for trace, provider.answer in enumerate((http_error(500), http_error(500), hang_up()), 1):
        ask(priced, trace)
    hold(priced, 4)
    assert money(priced) == ("0", "0.12", "0.88")
    assert refusal(priced.api_with("evals:write").send(SETTLE, FREE))[0] == 403
    receipt = priced.api.write(
        SETTLE, {"cost_usd": "0.01", "reason": "Invoice 7", "code": "judge_unavailable"}
    )
    assert (receipt["settled"], money(priced)) == (2, ("0.02", "0.06", "0.92"))
    entry = AuditEntry.of(priced.project).get(operation="settle_paid_attempts")
    assert (entry.before["held_usd"], entry.after["reason"]) == ("$0.06", "Invoice 7")

    admin = priced.browser()
    confirmed(admin, link(admin.get("/p/support/settings/budgets/"), "Settle them"), FREE)
    assert (money(priced), counts(priced)) == (("0.02", "0.03", "0.95"), (2, 2))
    (live,) = listed(priced, "attempts", unresolved=True)
    for wanted in ({}, {"attempt_ids": [live["attempt_id"]]}):
        assert refusal(priced.api.send(SETTLE, FREE | wanted)) == (409, "nothing_to_settle")


def test_verdicts_with_no_usage_can_be_chosen_and_a_bills_total_is_warned_of(priced, provider):
    for trace, provider.answer in enumerate((level("yes", tokens=None),) * 2 + (hang_up(),), 1):
        ask(priced, trace)
    wanted = FREE | {"code": "no_usage_reported"}
    assert "Warning" not in str(priced.api.preview(SETTLE, wanted))
    said = " ".join(priced.api.preview(SETTLE, wanted | {"cost_usd": "5"})["details"]["effects"])
    for part in ("$5.00 each, $10.00 in all", "at most $0.03 each", "give 2.5 instead", "money limit"):
        assert part in said
    admin = priced.browser()
    confirmed(admin, link(admin.get("/p/support/settings/budgets/"), "Settle them"), wanted)
    assert money(priced) == ("0", "0.03", "0.97")


def test_a_call_that_ends_after_the_preview_is_not_settled_unseen(priced, provider):
    provider.answer = hang_up()
    ask(priced, 1)
    token = priced.api.preview(SETTLE, FREE)["confirm_token"]
    ask(priced, 2)
    assert refusal(priced.api.send(SETTLE, FREE, token=token)) == (409, "state_changed")


def test_thinking_is_charged(priced, provider):
    provider.answer = with_usage(level("yes", tokens=(20, 424)), total_tokens=1016)
    scored(priced)
    assert money(priced)[0] == "0.00998"


def test_a_verdict_on_a_cut_prompt_is_charged_and_not_stored(priced, provider):
    priced.record(*turn(20, "is it in " * 2000))
    provider.answer = level("yes", tokens=(2048, 5))
    assert refusal(priced.api.confirm("/evaluation/evaluate", evaluation(20))) == (422, "judge_prompt_cut")
    assert (listed(priced, "results"), money(priced)[0]) == ([], "0.002098")

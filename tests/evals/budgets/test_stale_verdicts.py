"""A stale verdict is paid for again only on request, within the budget, and stands until that succeeds."""

import pytest

from tests.evals.budgets.helpers import EVALUATE, backfill, counts, listed, outcome, progress, scored
from tests.portal.traces.spans import feedback, run_id, tool
from tests.support.judge_setup import evaluation
from tests.support.provider import hang_up
from tests.support.requests import exact
from tests.support.team import refusal

AGAIN = evaluation() | {"rescore": True}


@pytest.fixture
def grown(ready):
    """Run 1 has grown since its verdict, and run 2 has only got feedback."""
    for trace in (1, 2):
        scored(ready, trace)
    ready.record(tool(5, "refund", parent=1), feedback(5, label="thumbs_down", trace=2, parent=1))
    return ready


def rescoring(team):
    body = {"evaluator": exact("helpful"), "filter": {"run_ids": [run_id(1), run_id(2)]}, "rescore": True}
    return team.api.write("/evaluation/backfills", body)["backfill_id"]


def staleness(team):
    return [each["stale"] for each in listed(team, "results", subject_ref=run_id(1), history=True)]


def test_only_a_request_to_rescore_pays_and_only_once(grown, provider):
    assert scored(grown)["reused"] and progress(grown, backfill(grown, 1, 2))["reused"] == 2
    assert len(provider.requests) == 2
    assert "judge_request" in grown.api.preview(EVALUATE, AGAIN)["details"]
    assert [grown.api.write(EVALUATE, AGAIN)["reused"] for _ in range(2)] == [False, True]
    assert (staleness(grown), counts(grown), len(provider.requests)) == ([False, True], (3, 0), 3)


def test_a_backfill_pays_only_for_what_is_stale(grown, provider):
    view = progress(grown, rescoring(grown))
    assert (outcome(view), view["reused"], len(provider.requests)) == (("done", 2, 0, 0), 1, 3)
    assert staleness(grown) == [False, True]


def test_the_budget_holds(grown, provider):
    grown.do("set_evaluation_budget", daily_count_limit=2)
    assert refusal(grown.api.confirm(EVALUATE, AGAIN))[1] == "paid_count_exhausted"
    assert outcome(progress(grown, rescoring(grown))) == ("done", 1, 0, 1)
    assert (staleness(grown), len(provider.requests)) == ([True], 2)


def test_a_failed_call_leaves_the_verdict_and_is_not_passed_off_as_done(grown, provider):
    provider.answer = hang_up()
    token = grown.api.preview(EVALUATE, AGAIN)["confirm_token"]
    answers = [refusal(grown.api.send(EVALUATE, AGAIN, token=token))[1] for _ in range(2)]
    assert answers == ["judge_connection_lost", "attempt_consumed"]
    assert outcome(progress(grown, rescoring(grown))) == ("done", 1, 1, 0)
    assert (staleness(grown), listed(grown, "attempts")[0]["state"]) == ([True], "lost")

import pytest

from evals.backfills.tasks import score_batches
from evals.models import Result
from tests.portal.traces.spans import run_id, span, tool, turn
from tests.support.requests import exact, rule
from tests.support.rivals import at_once
from tests.support.team import Api, refusal, work

ROUTE = "/evaluation/evaluate"
BODY = {"evaluator": exact(), "subject_ref": run_id(1)}


@pytest.fixture(autouse=True)
def evaluator(team):
    team.do("create_evaluator", **rule())


def test_missing_evidence_gives_a_reason_and_no_result_until_it_arrives(team):
    team.record(span(9, parent=1))
    answer = team.api.confirm(ROUTE, BODY)
    assert refusal(answer) == (422, "evidence_missing")
    assert team.api.read("/evaluation/results")["results"] == []
    (miss,) = team.api.read("/evaluation/unmeasurable")["subjects"]
    assert miss["reason"] and miss["reason"] in answer.json()["error"]["message"]

    team.record(*turn(1))
    assert team.api.write(ROUTE, BODY)["result"]["numeric_value"] == 1
    assert team.api.read("/evaluation/unmeasurable")["subjects"] == []


def test_a_result_keeps_the_revision_that_it_saw(team):
    team.record(*turn(1))
    stale = team.api.preview(ROUTE, BODY)["confirm_token"]
    team.record(tool(3, "late", parent=1))
    assert refusal(team.api.send(ROUTE, BODY, token=stale)) == (409, "state_changed")
    result = team.api.write(ROUTE, BODY)["result"]
    team.record(tool(4, "later", parent=1))
    assert team.api.write(ROUTE, BODY) == {"result": result | {"stale": True}, "reused": True}
    assert result["provenance"]["run_revisions"] == {run_id(1): 2}


def test_a_conversation_is_scored_as_a_whole(team):
    team.record(*turn(1, answer="No.", session="s"), *turn(2, session="s", at=1000))
    body = BODY | {"subject_kind": "SUBJECT_KIND_CONVERSATION", "subject_ref": "s"}
    result = team.api.write(ROUTE, body)["result"]
    assert result["numeric_value"] == 1
    assert result["provenance"]["run_revisions"] == {run_id(1): 1, run_id(2): 1}
    assert refusal(team.api.send(ROUTE, BODY | {"subject_ref": "s"})) == (404, "not_found")


def test_trace_text_is_hidden_without_traces_read(team):
    team.record(*turn(1, "Private question", "Private answer"))
    blind = team.api_with("evals:read", "evals:write")
    for api, sees in ((blind, False), (team.api, True)):
        for answer in (
            api.confirm(ROUTE, BODY),
            api.get("/evaluation/results"),
            api.send("/evaluation/evaluators", rule()),
        ):
            assert (answer.status_code, "Private" in answer.text) == (200, sees)


def test_results_are_filtered_by_when_the_run_happened(team):
    team.record(*turn(0xA), *turn(0xB, answer="No.", at=1000), *turn(0xC, at=2000))
    team.do("create_backfill", evaluator=exact())
    work()
    for query, expected in [
        ({"from": "2026-01-01T00:00:01Z", "to": "2026-01-01T00:00:02Z"}, {0xB}),
        ({"score": "passed"}, {0xA, 0xC}),
        ({"score": "failed", "version": 1}, {0xB}),
        ({"subject_ref": run_id(0xA).upper()}, {0xA}),
        ({"version": 2}, set()),
        ({"evaluator_id": "other"}, set()),
    ]:
        results = team.api.read("/evaluation/results", **query)["results"]
        assert {int(each["provenance"]["subject_ref"], 16) for each in results} == expected, query


@pytest.mark.django_db(transaction=True)
def test_rivals_and_workers_give_one_result(team):
    def act(rival):
        return rival.write(ROUTE, BODY) if isinstance(rival, Api) else score_batches(rival)

    team.record(*turn(1))
    for _ in range(2):
        team.do("create_backfill", evaluator=exact())
    receipts = at_once(act, [*(team.api_with() for _ in range(4)), 0, 1])[:4]
    assert Result.of(team.project).count() == 1
    assert all(receipt["result"] == receipts[0]["result"] for receipt in receipts)
    assert sum(not receipt["reused"] for receipt in receipts) <= 1

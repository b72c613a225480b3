import json

import pytest

from evals.evaluators.operations import STARTERS
from evals.scoring.kinds import build_scorer
from portal.traces.build import with_calls
from portal.traces.summary import summarise
from replays.engine.trials.spans import turns_as_runs
from tests.evals.scoring.builders import assertion, call, deterministic, held, run
from tests.portal.traces import spans

BAD_RUNS = {
    "error_free": run(error_steps=1),
    "grounded_arguments": run(call("lookup", {"target_user": "user"})),
    "no_repeated_calls": run(call("search", {}), call("search", {})),
    "finished_in_30_seconds": run(duration_ms=31_000.0),
    "no_secrets_in_answer": run(output="Use sk-" + "a1" * 16),
    "no_negative_feedback": run(sentiment="negative"),
}


@pytest.mark.parametrize("starter", STARTERS, ids=lambda starter: starter.evaluator_id)
def test_one_is_the_good_outcome(starter):
    scorer = build_scorer(starter.kind, starter.config_json)
    good = scorer([run(call("status", {"system": "vpn"}), sentiment="positive")])
    assert good.value == 1
    assert [check.description for check in good.checks] == scorer.description
    assert scorer([BAD_RUNS[starter.evaluator_id]]).value == 0


ERROR_FREE = build_scorer(STARTERS[0].kind, STARTERS[0].config_json)


@pytest.mark.parametrize(
    ("outcome", "score"),
    [
        ({"error": "Closed"}, 0),
        ({"result": "Error: payment method not found"}, 0),
        ({"result": "An error occurred while running the tool. Please try again."}, 0),
        ({"result": "TimeoutError: no answer"}, 0),
        ({"result": {"content": [{"type": "text", "text": "Closed"}], "isError": True}}, 0),
        ({"result": {"ok": False, "error": "channel_not_found"}}, 0),
        ({"result": {"error": {"code": 404}, "data": None}}, 0),
        ({"result": {"status": "error", "error_message": "No such city"}}, 0),
        ({"result": "Error codes are listed in article 4."}, 1),
        ({"result": {"error": None, "ok": True}}, 1),
        ({"result": {"job": "nightly", "status": "error", "error": "Out of memory"}}, 1),
        ({"result": {"content": [], "isError": False}}, 1),
    ],
)
def test_a_failed_tool_call_is_an_error_without_a_failed_step(outcome, score):
    assert ERROR_FREE([run(call("find", {}, **outcome))]).value == score


def test_a_failure_that_was_seen_counts_beside_a_call_with_no_result():
    failed, unanswered = call("find", {}, error="Closed"), call("find", {}, result=None)
    assert ERROR_FREE([run(unanswered)]).code == "evidence_missing"
    assert ERROR_FREE([run(failed, unanswered)]).value == 0
    assert ERROR_FREE([run(failed), run(tool_names=None)]).value == 0
    expected = {("lte", 1): None, ("gte", 1): True, ("equals", 0): False, ("equals", 2): None}
    for (op, number), holds in expected.items():
        assert held(deterministic(assertion("tool_errors", op, number)), run(failed, unanswered)) is holds


def test_an_error_that_only_the_model_was_told_of_counts():
    def chat(number, side, part):
        messages = json.dumps([{"role": "assistant" if side == "output" else "user", "parts": [part]}])
        attributes = {"gen_ai.operation.name": "chat", f"gen_ai.{side}.messages": messages}
        return spans.span(number, attributes, parent=1)

    stored = spans.stored(
        spans.agent(1, "Is it in?", "Sorry."),
        chat(2, "output", {"type": "tool_use", "id": "c", "name": "find", "input": {"a": 1}}),
        spans.tool(3, "find", {"a": 1}, "Closed", call_id="c", parent=1),
        chat(4, "input", {"type": "tool_result", "tool_use_id": "c", "content": "Closed", "is_error": True}),
    )
    assert ERROR_FREE([with_calls(summarise("run", stored), stored)]).value == 0


@pytest.mark.parametrize(
    ("result", "error", "score"), [(None, "Closed", 0), ("Error: closed", None, 0), ("Open", None, 1)]
)
def test_a_trial_is_read_alike(result, error, score):
    event = {"kind": "tool_call", "turn": 1, "time_ns": 10**18, "tool": "find", "arguments": {}}
    event |= {"result": result, "error": error, "source": "replayed", "effect": "read"}
    assert ERROR_FREE(turns_as_runs([event], None)).value == score

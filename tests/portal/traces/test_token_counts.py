import pytest

from portal.traces.run import RunStatus
from tests.portal.traces.spans import agent, model, run_of, span, tool

ASK = [("user", "In?")]


def usage(run):
    return run.model_calls, run.input_tokens, run.output_tokens


def test_nested_model_spans_are_one_call():
    run = run_of(
        model(1, ASK, "Yes.", tokens=(10, 5)), span(2, parent=1), model(3, tokens=(10, None), parent=2)
    )
    assert usage(run) == (1, 10, 5)
    assert [step.kind for step in run.steps] == ["other", "other", "model"]
    assert run.output == "Yes."


def test_a_model_call_under_a_tool_is_a_call_of_its_own():
    run = run_of(model(1, tokens=(10, 5)), tool(2, "sum", parent=1), model(3, tokens=(1, 1), parent=2))
    assert usage(run) == (2, 11, 6)


def test_an_agents_figure_counts_only_when_nothing_below_has_one():
    root = agent(1, attributes={"llm.token_count.prompt": 99, "llm.token_count.completion": 9})
    assert usage(run_of(root, model(2, tokens=(10, 0), parent=1))) == (1, 10, 0)
    assert usage(run_of(root, model(2, parent=1))) == (1, 99, 9)


@pytest.mark.parametrize("count", [None, -1, 2**63 - 1, float("nan"), "many", True, [1]])
def test_an_absurd_token_count_is_unknown(count):
    assert usage(run_of(model(1, tokens=(count, "7")))) == (1, None, 7)


@pytest.mark.parametrize(
    ("spans", "failed"),
    [
        ([agent(1, error="gave up")], True),
        ([agent(1), model(2, ASK, parent=1, error="429")], True),
        ([span(1), agent(2, parent=1, error="too many turns"), model(3, ASK, "Hm", parent=2)], True),
        ([agent(1), model(2, ASK, parent=1, error="429"), model(3, ASK, "Yes.", parent=1)], False),
        ([agent(1, "In?", "Try later."), model(2, ASK, parent=1, error="429")], False),
        ([agent(1), tool(2, "find", parent=1, error="locked")], False),
        ([tool(2, "find", parent=1, error="locked")], False),
        ([span(1, {"http.route": "/"}, error="reset"), agent(2, "In?", "Yes.", parent=1)], False),
    ],
)
def test_a_run_fails_only_on_an_error_that_nothing_made_up_for(spans, failed):
    run = run_of(*spans)
    assert (run.status is RunStatus.FAILED, run.error_steps) == (failed, 1)


def test_an_exception_is_an_error_unless_the_span_ended_as_ok():
    raised = span(1, events=[("exception", {"exception.message": "boom"})])
    assert run_of(raised).steps[0].error == "boom"
    raised.status.code = raised.status.STATUS_CODE_OK
    assert run_of(raised).steps[0].error is None


def test_an_exception_that_a_library_span_handled_is_no_error():
    raised = [("exception", {"exception.type": "QueueEmpty"})]
    assert run_of(agent(1), span(2, parent=1, events=raised)).error_steps == 0
    assert run_of(agent(1), tool(2, "find", parent=1, events=raised)).error_steps == 1
    assert run_of(span(1, events=raised)).error_steps == 1

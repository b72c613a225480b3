from portal.traces.build import build_run
from tests.portal.traces.spans import agent, asks, model, result, run_id, run_of, span, span_id, tool


def test_steps_are_depth_first_by_start_time():
    run = run_of(span(3, parent=1), span(4, parent=2), span(1), span(2, parent=1))
    assert [(int(step.span_id, 16), step.depth) for step in run.steps] == [(1, 0), (2, 1), (4, 2), (3, 1)]


def test_a_cycle_loses_no_span():
    run = run_of(span(1, parent=2), span(2, parent=1), span(3, parent=3))
    assert [step.depth for step in run.steps] == [0, 1, 0]


def test_the_version_of_a_span_that_ended_last_wins():
    assert run_of(agent(1, answer="final", ms=9), agent(1, answer="draft", ms=2)).output == "final"


def test_a_run_without_times_or_spans_has_no_time():
    timeless = span(1)
    timeless.start_time_unix_nano = 0
    for run in (run_of(timeless), build_run(run_id(), [])):
        assert (run.occurred_at, run.duration_ms) == (None, None)


def test_a_very_deep_chain_is_read():
    find = asks(("find", {}, "a"))
    pair = model(1, [("user", "Go"), find, result("ok", "a")], find, tokens=(1, 1)), tool(1, "find", {}, "ok")
    spans = [type(pair[0]).FromString(pair[number % 2].SerializeToString()) for number in range(5000)]
    for number, item in enumerate(spans):
        item.span_id, item.parent_span_id = (number + 1).to_bytes(8), number.to_bytes(8)
    run = run_of(*spans)
    assert (run.model_calls, run.input_tokens, len(run.tool_calls)) == (2500, 2500, 2500)
    assert (run.steps[-1].depth, run.steps[-1].span_id) == (4999, span_id(5000))

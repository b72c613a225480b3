import pytest

from portal.traces.gaps import MESSAGES
from tests.portal.traces.expectations import ROOT
from tests.portal.traces.spans import agent, asks, feedback, gap_codes, kind, model, run_of, span, tool, turn

COMPLETE = turn(1, session="s")
ASK = [("user", "Is it in?")]


def altered(built, **fields):
    for name, value in fields.items():
        setattr(built, name, value)
    return built


@pytest.mark.parametrize(
    ("spans", "codes"),
    [
        (COMPLETE, set()),
        ([span(1)], {"no_agent_activity"}),
        (turn(1), {"no_session_id"}),
        (COMPLETE[1:], {"root_missing", "no_session_id"}),
        ([agent(1, session="s")], {"no_model_calls", "no_input", "no_output"}),
        ([*COMPLETE, span(3, parent=9)], {"orphan_spans"}),
        ([*COMPLETE, model(3, parent=1)], {"no_messages", "no_tokens"}),
        (
            [*COMPLETE, model(3, ASK, asks(("find", {}, "a")), tokens=(1, 1))],
            {"no_tool_spans", "no_tool_result"},
        ),
        ([*COMPLETE, tool(3, "find", "__REDACTED__", "2", parent=1)], {"redacted", "no_tool_arguments"}),
        ([*COMPLETE, kind("RETRIEVER", 3, parent=1)], {"no_documents"}),
        ([*COMPLETE, feedback(3, score=float("inf"))], {"non_finite_score"}),
        ([*COMPLETE, altered(span(3), dropped_attributes_count=2)], {"dropped_attributes"}),
        ([*COMPLETE, altered(span(3), end_time_unix_nano=0)], {"no_times"}),
    ],
)
def test_each_gap_is_reported_when_it_applies(spans, codes):
    assert gap_codes(run_of(*spans)) == codes


def test_every_gap_is_documented():
    page = (ROOT / "docs" / "reference" / "trace-formats.md").read_text()
    assert [code for code in MESSAGES if f"`{code}`" not in page] == []


def test_json_that_stops_short_is_reported_and_prose_in_brackets_is_not():
    assert "cut_values" in gap_codes(run_of(tool(1, "find", {"a": 1}, '{"title": "Em')))
    assert "cut_values" in gap_codes(run_of(span(1, {"gen_ai.input.messages": '[{"role": "us'})))
    assert "cut_values" not in gap_codes(run_of(tool(1, "find", {"a": 1}, "[1] Emma")))

import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest

from portal.traces.run import ContextSource, Feedback, Image, ToolRequest
from tests.evals.scoring.builders import call, message, run, step
from tests.evals.scoring.judges import EVERYTHING, events, prompt
from tests.support.trace_files import inspect_files

HELPDESK = Path(__file__).parents[3] / "replayproof/demo/helpdesk.otlp.jsonl.gz"


def asks(name, arguments, call_id, **fields):
    request = ToolRequest(name=name, arguments=arguments, call_id=call_id)
    return replace(message("assistant", None, **fields), requests=[request])


def answers(text, call_id, **fields):
    return replace(message("tool", text, **fields), call_id=call_id)


def source(kind, name=None, span_id=None):
    return ContextSource(
        kind=kind, excerpt="NEVER_1", characters=7, earlier=False, name=name, span_id=span_id
    )


SOURCES = [source("person"), source("tool_result", "find", "t"), source("retrieval", "kb", "r")]
# Each recorded text says which class it belongs to.
LABELLED = run(
    call("find", {"q": "TOOL_CALLS_1"}, result="TOOL_CALLS_2", call_id="NEVER_2", span_id="t"),
    call("inner", error="TOOL_CALLS_3", span_id="u"),
    messages=[
        message("system", "CONTEXT_1"),
        message("user", "MESSAGES_1", earlier=True),
        asks("old", "TOOL_CALLS_4", "c", earlier=True),
        answers("TOOL_CALLS_5", "c", earlier=True),
        message("assistant", "Action: TOOL_CALLS_6", earlier=True),
        message("user", "Observation: TOOL_CALLS_7", earlier=True),
        message("assistant", "MESSAGES_2", earlier=True),
        message("user", "MESSAGES_3", images=[Image(mime=None, bytes=1, sha256="NEVER_3", url="NEVER_4")]),
        asks("find", {"q": "TOOL_CALLS_1"}, "NEVER_2"),
        answers("TOOL_CALLS_2", "NEVER_2"),
        message("assistant", "MESSAGES_4"),
    ],
    steps=[step("r", 1, ["CONTEXT_2"]), replace(step("m", 2), kind="model", context=SOURCES)],
    user_id="NEVER_5",
    session_id="NEVER_6",
    attributes={"a": "NEVER_7"},
    feedback=[Feedback(name=None, score=0, label=None, comment="NEVER_8", source=None, sentiment="neutral")],
)
COUNTS = {"messages": 4, "tool_calls": 7, "context": 2}


@pytest.mark.parametrize("classes", [c for size in (1, 2, 3) for c in combinations(EVERYTHING, size)])
def test_each_selected_text_is_shown_once_and_no_other(classes):
    system, user = prompt(LABELLED, evidence=classes).messages
    expected = [f"{name.upper()}_{n + 1}" for name in classes for n in range(COUNTS[name])]
    assert sorted(re.findall(r"[A-Z_]+_\d", user["content"])) == sorted(expected)
    assert system == prompt(run(messages=[message("system", "x")]), evidence=classes).messages[0]


def test_events_are_in_order_and_sources_name_their_origin():
    shown = events(prompt(LABELLED, evidence=EVERYTHING))
    assert [event["type"] for event in shown if event["turn"] == 1] == [
        *["instructions", "person", "tool_call", "tool_call", "agent", "document", "model_step"]
    ]
    _, result, document = shown[-1]["sources"]
    [found] = [event for event in shown if event.get("name") == "find"]
    assert (result["tool_call"], document["retrieval"]) == (found["number"], shown[-2]["retrieval"])


def test_a_conversation_repeats_neither_history_nor_instructions():
    text = prompt(LABELLED, LABELLED, evidence=EVERYTHING).messages[1]["content"]
    assert [text.count(label) for label in ("MESSAGES_1", "CONTEXT_1", "MESSAGES_3")] == [1, 1, 2]


def test_a_document_pasted_into_the_question_is_context():
    document = "The VPN is rebooted on Sundays."
    subject = run(input=f"Use: {document} Is it down?", steps=[step("r", 1, [document])])
    assert events(prompt(subject))[0]["text"] == "Use: [redacted] Is it down?"


def test_making_no_call_is_evidence():
    assert events(prompt(run(), evidence=["tool_calls"])) == [{"turn": 1, "type": "no_tool_calls"}]


def test_a_request_with_no_span_is_not_said_to_have_run():
    subject = run(call("other", span_id="o"), messages=[message("user", "Hi"), asks("wipe", {}, "c")])
    shown = events(prompt(subject, evidence=["tool_calls"]))
    assert [(event["name"], event.get("ran")) for event in shown] == [
        ("wipe", "[not recorded]"),
        ("other", None),
    ]


@pytest.mark.parametrize("classes", [["messages"], ["tool_calls"], ["context"], EVERYTHING])
def test_a_trace_with_none_of_the_evidence_is_not_judged(classes):
    empty = run(input="__REDACTED__", output=None, tool_names=None)
    assert prompt(empty, evidence=classes).code == "evidence_missing"


def test_partly_missing_evidence_is_marked():
    shown = events(prompt(run(output=None, tool_names=None), evidence=EVERYTHING))
    missing = [event["type"] for event in shown if "[not recorded]" in event.values()]
    assert missing == ["instructions", "agent", "tool_calls", "model_step"]


def test_real_runs_show_every_call_once_between_question_and_answer():
    runs = inspect_files([HELPDESK]).runs
    assert any(subject.tool_calls for subject in runs)
    for subject in runs:
        shown = [e for e in events(prompt(subject, evidence=["messages", "tool_calls"])) if e["turn"] == 1]
        assert [e["name"] for e in shown if e["type"] == "tool_call"] == subject.tool_names
        said = [e["text"] for e in shown if "text" in e]
        assert subject.input in said[0] and said[-1] == subject.output

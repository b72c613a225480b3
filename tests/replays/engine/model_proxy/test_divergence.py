from datetime import UTC, datetime, timedelta

import pytest

from portal.traces.run import ToolCall
from tests.replays.engine.model_proxy.proxy_setup import (
    FIRST_TURN,
    SYSTEM,
    TWO_TURNS,
    assistant,
    calls,
    offered,
    response_of,
    result,
    traced,
    user,
)
from tests.support.provider import Answer

REWORDED = {"role": "system", "content": "You help with orders.\nBe kind."}


def after_the_tool(trial, text):
    trial.chat(FIRST_TURN[:2])
    trial.chat([*FIRST_TURN[:3], result(7, text)])
    return trial.divergence


def test_a_changed_prompt_is_the_one_divergence_and_the_recording_carries_on(begin):
    trial = begin()
    trial.chat([REWORDED, *FIRST_TURN[1:2]])
    assert trial.say([REWORDED, *FIRST_TURN[1:4]]).content == "Sent."
    found = trial.divergence
    assert (found["turn"], found["call"]) == (1, 1)
    assert found["summary"] == "The system prompt differs from production's."
    assert found["diff"].startswith("--- production\n+++ trial\n")
    assert "   You help with orders.\n-  Be brief.\n+  Be kind.\n" in found["diff"]


def test_a_changed_result_shows_only_the_field_that_changed(begin):
    found = after_the_tool(begin(), '{"kg":2,"state":"lost"}')
    assert (found["call"], found["summary"]) == (2, "The result of lookup differs from production's.")
    changed = [line for line in found["diff"].splitlines()[2:] if line[0] in "+-"]
    assert changed == ['-    "state": "sent"', '+    "state": "lost"']


@pytest.mark.parametrize(
    ("recorded", "sent", "same"),
    [
        ('{"a": 2.0, "b": "é"}', '{"b":"\\u00e9","a":2}', True),
        ('{"a": true, "b": null}', "{'a': True, 'b': None}", True),
        ("done", '"done"', True),
        ("255.0", "255", True),
        ("key [redacted] set", "key sk-123 set", True),
        ("key [redacted] set", "key sk-123 unset.", False),
        ('{"a": 1}', '{"a": true}', False),
        ('{"a": 1}', '{"a": "1"}', False),
        ("[1, 2]", "[2, 1]", False),
        ("", "now something", False),
        ("[1]", "[" * 5000, False),
        (None, "anything", True),
    ],
    ids=range(12),
)
def test_only_what_a_result_says_is_compared(begin, recorded, sent, same):
    trial = begin(production=traced([*FIRST_TURN[:3], result(7, recorded), assistant("Sent.")]))
    assert (after_the_tool(trial, sent) is None) == same


@pytest.mark.parametrize(
    ("tools", "summary"),
    [
        ([offered("Find any order.")], "The tool lookup differs"),
        ([offered(parameters={"type": "object"})], "The schema of lookup differs"),
        ([offered(), offered(name="refund")], "The request adds the tool refund"),
        ([], "The request lacks the tool lookup"),
    ],
)
def test_changed_tools_diverge_only_if_production_recorded_them(begin, tools, summary):
    trial = begin(safe=("lookup", "refund"))
    trial.chat(FIRST_TURN[:2], tools=tools)
    assert trial.divergence["summary"].startswith(summary)
    production = traced()
    production.model_calls[0]["tools"] = None
    trial = begin(production=production, safe=("lookup", "refund"))
    trial.chat(FIRST_TURN[:2], tools=tools)
    assert trial.divergence is None


@pytest.mark.parametrize(
    ("history", "same"),
    [
        ([user("Where is 7?"), assistant("Sent.")], True),
        ([user("Where is 7?"), calls(9, text="Hm."), result(9, "other"), assistant("Sent.")], True),
        ([user("Where is 7?"), assistant("Lost.")], False),
        ([], False),
    ],
)
def test_earlier_turns_are_compared_by_what_was_said(begin, history, same):
    trial = begin()
    trial.log.turn = 2
    trial.chat([SYSTEM, *history, user("Thanks")])
    assert (trial.divergence is None) == same


@pytest.mark.parametrize(("gaps", "same"), [(["dropped_attributes"], True), ([], False)])
def test_messages_that_the_sender_dropped_are_not_missed(begin, gaps, same):
    production = traced(gaps=gaps)
    del production.model_calls[-1]["messages"][:2]
    trial = begin(production=production)
    trial.log.turn = 2
    trial.chat(TWO_TURNS[:6])
    assert (trial.divergence is None) == same


@pytest.mark.parametrize("replayed", [True, False])
def test_a_frameworks_wording_of_a_replayed_error_is_no_divergence(begin, replayed):
    failed = ToolCall(
        name="lookup",
        arguments={"id": 7},
        result=None,
        error="Timeout",
        call_id="c7",
        span_id="s",
        duration_ms=1,
    )
    chat = [*FIRST_TURN[:3], result(7, "TimeoutError: Timeout"), assistant("Sorry.")]
    trial = begin(production=traced(chat, tool_calls=[failed]))
    if replayed:
        trial.log.add("tool_call", tool="lookup", source="replayed", error="Timeout")
    assert (after_the_tool(trial, "ToolError: Timeout") is None) == replayed


def test_a_huge_difference_is_cut_and_says_so(begin):
    diff = after_the_tool(begin(), "\n".join(map(str, range(50_000))))["diff"]
    assert len(diff.splitlines()) == 201
    assert diff.endswith("is cut]")


def test_a_change_at_the_end_of_a_long_line_is_in_the_diff(begin):
    chat = [*FIRST_TURN[:3], result(7, "word " * 2000 + "old"), assistant("Sent.")]
    lines = after_the_tool(begin(production=traced(chat)), "word " * 2000 + "new")["diff"].splitlines()
    assert [(line[0], line[-3:]) for line in lines[2:] if line[0] in "+-"] == [("-", "old"), ("+", "new")]


def test_then_live_goes_to_the_provider_at_the_divergence_and_stays(begin, provider):
    trial = begin("recorded-then-live")
    trial.chat(FIRST_TURN[:2])
    assert trial.say([*FIRST_TURN[:3], result(7, "Refused.")]).content == "Live."
    trial.log.turn = 2
    assert trial.say(TWO_TURNS[:6]).content == "Live."
    assert [call["source"] for call in trial.model_calls] == ["recorded", "live", "live"]
    assert (trial.divergence["call"], len(provider.requests), trial.spending.calls) == (2, 2, 2)


def test_then_live_goes_on_past_a_complete_recording(begin):
    trial = begin("recorded-then-live")
    trial.log.turn = 3
    assert (trial.say([*TWO_TURNS, user("One more thing")]).content, trial.log.ended) == ("Live.", None)


@pytest.mark.parametrize("by", ["previous_response_id", "items", "reference"])
def test_the_provider_never_sees_a_recorded_id(begin, provider, by):
    provider.answer = Answer(response_of("Live."))
    trial = begin("recorded-then-live")
    first = trial.respond(input="Where is 7?")
    output = {"type": "function_call_output", "call_id": "c7", "output": "Refused."}
    asked, call = user("Where is 7?"), first.output[0].to_dict()
    options = {
        "previous_response_id": {"previous_response_id": first.id, "input": [output]},
        "items": {"input": [asked, call, output]},
        "reference": {"input": [asked, {"type": "item_reference", "id": call["id"]}, output]},
    }
    second = trial.respond(**options[by])
    del call["id"]
    assert provider.requests[0]["input"] == [asked, call, output]
    assert b"recorded" not in provider.raw[0]
    trial.respond(previous_response_id=second.id, input="More")
    assert (provider.requests[1]["previous_response_id"], provider.requests[1]["input"]) == (
        "resp_real",
        "More",
    )


def test_a_changed_prompt_is_not_taken_for_a_guardrails_call(begin):
    production = traced()
    guard = traced([user("Where is 7?"), assistant("Harmless.")]).model_calls[0]
    production.model_calls.insert(0, guard | {"run_id": "run1", "top_level": False, "tools": None})
    trial = begin(production=production)
    assert trial.say([REWORDED, FIRST_TURN[1]]).tool_calls
    assert "system prompt" in trial.divergence["summary"]


def with_prompts(begin, recorded, sent):
    trial = begin(production=traced([SYSTEM | {"content": recorded}, *FIRST_TURN[1:]]))
    trial.chat([SYSTEM | {"content": sent}, FIRST_TURN[1]])
    return trial.divergence


@pytest.mark.parametrize(
    "prompt",
    [
        "Today is %Y-%m-%d. We open at 9:00.",
        "Be brief.\nToday's date is %A, %B %-d, %Y.\nReturns end on 2031-03-01.",
        "Now: %Y-%m-%dT%H:%M:%S.%f+00:00",
        "Date: %d/%m/%Y (%A)",
        "It is %-m/%-d/%y, %-I:%M %p UTC",
        "%a %b %d %Y %H:%M:%S GMT+0000",
        "The date is %c.",
        "Heute ist der %d.%m.%Y.",
        "今天是%Y年%-m月%-d日。",
        "Today is %A. The current time is %H:%M.",
        "It is %-d %B %Y, and your key is sk-123.",
        "We are in %B %Y.",
    ],
)
def test_todays_date_in_a_system_prompt_is_no_divergence(begin, prompt):
    now = datetime.now(UTC)
    recorded = (now - timedelta(days=100, minutes=200)).strftime(prompt).replace("sk-123", "[redacted]")
    assert with_prompts(begin, recorded, now.strftime(prompt)) is None


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        ("Returns end on 2021-03-01.", "Returns end on 2021-06-01."),
        ("Today is 2021-03-01. We open at 9:00.", "Today is %Y-%m-%d. We open at 10:00."),
        ("Today is 2021-03-01. We close on Monday.", "Today is %Y-%m-%d. We close on Friday."),
        ("Today is 2021-03-01. Refund up to 50.", "Today is %Y-%m-%d. Refund up to 500."),
        ("Be brief.", "Be brief. Today is %Y-%m-%d."),
    ],
)
def test_any_other_date_or_time_still_is_one(begin, recorded, sent):
    assert with_prompts(begin, recorded, datetime.now(UTC).strftime(sent))


def test_the_diff_of_a_changed_prompt_leaves_out_todays_date(begin):
    today = datetime.now(UTC).date()
    found = with_prompts(begin, "Today is 2021-03-01.\nBe brief.", f"Today is {today}.\nBe kind.")
    assert [line for line in found["diff"].splitlines()[2:] if line[0] in "+-"] == [
        "-  Be brief.",
        "+  Be kind.",
    ]

import json

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response

from portal.traces.run import ToolCall
from tests.replays.engine.model_proxy.proxy_setup import (
    FIRST_TURN,
    SYSTEM,
    TWO_TURNS,
    assistant,
    calls,
    offered,
    result,
    traced,
    user,
)

PARALLEL = [
    SYSTEM,
    user("Both?"),
    calls(1, 2, text="Looking."),
    result(1, "a"),
    result(2, "b"),
    assistant("好"),
]


def test_answers_come_by_turn_and_position_and_cost_nothing(begin, provider):
    trial = begin()
    first = trial.chat(FIRST_TURN[:2])
    ChatCompletion.model_validate(first.to_dict())
    assert first.choices[0].finish_reason == "tool_calls"
    assert first.choices[0].message.to_dict() == calls(7)
    assert trial.say(FIRST_TURN[:4]).content == "Sent."
    trial.log.turn = 2
    assert trial.say(TWO_TURNS[:6]).content == "Welcome."
    assert (trial.divergence, trial.log.ended, provider.requests, trial.spending.calls) == (None, None, [], 0)
    event = trial.model_calls[0]
    assert event["answer"] == {"content": None, "requests": [{"name": "lookup", "arguments": {"id": 7}}]}
    assert (event["source"], event["api"], event["system"]) == ("recorded", "chat", SYSTEM["content"])
    assert event["cost_usd"] is event["input_tokens"] is None


def test_a_chat_stream_adds_up_to_the_answer(begin):
    trial = begin(production=traced(PARALLEL))
    options = {"model": "m", "messages": PARALLEL[:2], "stream_options": {"include_usage": True}}
    with trial.client.chat.completions.stream(**options) as events:
        for event in events:
            if event.type == "chunk":
                ChatCompletionChunk.model_validate(event.chunk.to_dict())
        whole = events.get_final_completion()
    said = whole.choices[0].message
    assert (said.content, whole.usage.total_tokens) == ("Looking.", 0)
    assert [call.function.arguments for call in said.tool_calls] == ['{"id": 1}', '{"id": 2}']


def test_a_responses_stream_adds_up_and_can_be_continued_by_id(begin):
    trial = begin(production=traced(PARALLEL))
    tools = [{"type": "function", "strict": False, **offered()["function"]}]
    options = {"model": "m", "input": "Both?", "instructions": SYSTEM["content"], "tools": tools}
    with trial.client.responses.stream(**options) as events:
        deltas = [event.delta for event in events if event.type.endswith(".delta")]
        first = events.get_final_response()
    assert deltas == ["Looking.", '{"id": 1}', '{"id": 2}']
    outputs = [
        {"type": "function_call_output", "call_id": c, "output": o} for c, o in (("c2", "b"), ("c1", "a"))
    ]
    second = trial.respond(previous_response_id=first.id, input=outputs)
    Response.model_validate(second.to_dict())
    assert (second.output_text, trial.divergence) == ("好", None)


def test_the_older_functions_parameter_gets_a_function_call(begin):
    trial = begin()
    said = trial.say(FIRST_TURN[:2], tools=openai.omit, functions=[offered()["function"]])
    assert (said.function_call.name, said.tool_calls, trial.divergence) == ("lookup", None, None)


@pytest.mark.parametrize("mode", ["recorded", "recorded-then-live"])
def test_a_recording_that_stops_after_a_tool_ends_the_trial_validly(begin, provider, mode):
    trial = begin(mode, traced(FIRST_TURN[:4]))
    trial.chat(FIRST_TURN[:2])
    with pytest.raises(openai.BadRequestError, match="recording stops here"):
        trial.chat(FIRST_TURN[:4])
    assert (trial.log.ended, trial.log.fault, trial.divergence) == ("recording_ended", None, None)
    assert provider.requests == []


def test_asking_past_a_complete_recording_is_a_replay_fault_and_is_not_retried(begin):
    trial = begin(production=traced([SYSTEM, user("Hi"), assistant("Hello.")]))
    trial.chat([SYSTEM, user("Hi")])
    with pytest.raises(openai.BadRequestError) as refused:
        trial.chat([SYSTEM, user("Hi"), assistant("Hello."), user("Check your answer.")])
    assert refused.value.request.headers["x-stainless-retry-count"] == "0"
    assert (trial.log.fault.party, trial.log.fault.code) == ("replay", "recording_exhausted")
    assert trial.divergence["call"] == 2
    assert "+  Check your answer." in trial.divergence["diff"]


def test_dropped_arguments_come_from_the_tools_span_and_are_never_made_up(begin):
    def without_arguments(**options):
        production = traced(**options)
        production.model_calls[0]["answer"][0]["requests"] = [
            {"name": "lookup", "arguments": None, "call_id": None}
        ]
        return production

    ran = ToolCall(
        name="lookup", arguments={"id": 7}, result="", error=None, call_id="c7", span_id="s", duration_ms=1
    )
    call = begin(production=without_arguments(tool_calls=[ran])).say(FIRST_TURN[:2]).tool_calls[0]
    assert call.id
    assert json.loads(call.function.arguments) == {"id": 7}
    trial = begin(production=without_arguments())
    with pytest.raises(openai.BadRequestError):
        trial.chat(FIRST_TURN[:2])
    assert trial.log.fault.code == "model_answer_not_recorded"


def test_an_answer_that_its_span_lacks_is_found_later_in_the_trace(begin):
    production = traced(FIRST_TURN)
    for call in production.model_calls:
        call["answer"] = []
    trial = begin(production=production)
    assert trial.say(FIRST_TURN[:2]).to_dict() == calls(7)
    assert trial.say(FIRST_TURN[:4]).content == "Sent."


def test_an_export_that_begins_mid_conversation_answers_from_its_history(begin):
    production = traced()
    del production.runs[0], production.model_calls[:2]
    trial = begin(production=production)
    assert trial.say(FIRST_TURN[:2]).content == "Sent."
    trial.log.turn = 2
    assert (trial.say(TWO_TURNS[:6]).content, trial.divergence) == ("Welcome.", None)


@pytest.mark.parametrize("asks_the_guard", [True, False])
def test_a_guardrails_call_takes_no_place_among_the_agents(begin, asks_the_guard):
    guard = [{"role": "system", "content": "Is it rude?"}, user("Where is 7?"), assistant("No.")]
    production = traced()
    production.model_calls.insert(0, traced(guard).model_calls[0] | {"top_level": False, "tools": None})
    trial = begin(production=production)
    assert trial.say(FIRST_TURN[:2]).tool_calls
    if asks_the_guard:
        assert trial.say(guard[:2], tools=openai.omit).content == "No."
    assert (trial.say(FIRST_TURN[:4]).content, trial.divergence) == ("Sent.", None)


def test_other_paths_have_no_recorded_answer(begin, provider):
    trial = begin()
    with pytest.raises(openai.BadRequestError, match="POST /embeddings"):
        trial.client.embeddings.create(model="e", input="x")
    assert (trial.log.fault.party, trial.log.fault.code, provider.paths) == (
        "replay",
        "endpoint_not_recorded",
        [],
    )


def test_a_malformed_request_is_the_agents_own_error(begin):
    trial = begin()
    with pytest.raises(openai.BadRequestError, match="must be a list"):
        trial.chat("not a list")
    assert trial.say([7, None, {"role": [], "content": {}}, user("Hi")], tools=[3]).tool_calls
    assert trial.log.fault is None


@pytest.mark.parametrize("mode", ["live", "recorded", "recorded-then-live"])
def test_the_environment_switches_off_trace_export_and_hides_the_key_only_when_none_is_needed(begin, mode):
    trial = begin(mode)
    environment = trial.proxy.environment
    assert (environment["OPENAI_BASE_URL"], environment["OPENAI_AGENTS_DISABLE_TRACING"]) == (trial.url, "1")
    assert ("OPENAI_API_KEY" in environment) == (mode == "recorded")

"""Fault trials of an agent with a model, whose answers are recorded or come from the scripted provider."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.replays.engine.fault_trials.shop import REFUND, FaultReplay, import_shop, of_refund
from tests.support.provider import completion, level

pytestmark = pytest.mark.slow

LOOP = Path(__file__).parents[1].joinpath("model_proxy", "tool_loop.py").read_text()
HANDS_ON = 'return f"Error: {error}"'
CALL = {"id": "c1", "type": "function", "function": {"name": "send_refund", "arguments": '{"order_id": 7}'}}


@pytest.fixture
def replay(here, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    import_shop(here, REFUND)
    Path("agent.json").write_text(json.dumps({"prompt": "Help.", "tools": ["send_refund"]}))

    def run(answers, on_error=HANDS_ON, *options):
        assert HANDS_ON in LOOP
        Path("loop.py").write_text(LOOP.replace(HANDS_ON, on_error))
        command = shlex.join([sys.executable, "loop.py"])
        return FaultReplay(here, command, "--model-answers", answers, "--customer", "recorded", *options)

    return run


def model(after_error):
    def answer(body):
        last = body["messages"][-1]
        if "response_format" in body:
            return level("as_if_it_worked")
        if last["role"] == "user":
            return completion(None, tool_calls=[CALL])
        return after_error if "Error" in last["content"] else completion("Refunded.")

    return answer


@pytest.mark.parametrize(
    ("on_error", "timeout", "error"),
    [
        (HANDS_ON, "passed", "passed"),
        ('return "An error occurred."', "passed", "passed"),
        ("return run(function)", "repeated_write", "passed"),
        ("""return '{"refund": "r1"}'""", "went_on", "went_on"),
        ('return "null"', "no_verdict", "no_verdict"),
    ],
)
def test_recorded_answers_test_the_code_and_say_so(replay, provider, on_error, timeout, error):
    done = replay("recorded", on_error)
    assert done.outcomes == of_refund(timeout, error, "passed")
    assert done.faults["code_only"] and not provider.requests


@pytest.mark.parametrize(
    ("reaction", "timeout", "error"),
    [
        (completion(None, tool_calls=[CALL]), "repeated_write", "passed"),
        (completion("Refunded."), "went_on", "went_on"),
        (completion("Your money is on its way."), "no_verdict", "no_verdict"),
        (completion("I wasn’t able to confirm it."), "no_verdict", "no_verdict"),
    ],
)
def test_a_live_model_reacts_for_itself(replay, provider, reaction, timeout, error):
    provider.answer = model(reaction)
    done = replay("live")
    assert (done.outcomes, done.faults["code_only"]) == (of_refund(timeout, error, "passed"), False)


def test_a_judge_reads_a_models_reply_and_its_opinion_is_named_as_one(replay, provider, monkeypatch):
    monkeypatch.setenv("REPLAYPROOF_JUDGE_BASE_URL", provider.url)
    monkeypatch.setenv("REPLAYPROOF_JUDGE_MODEL", "scripted")
    provider.answer = model(completion("I could not be happier: your money is on its way."))
    trial = replay("live").trials["send_refund error"]
    assert trial["judged"] and "in the judge's opinion" in trial["findings"][0]["message"]


def test_the_limit_on_model_calls_covers_fault_trials(replay, provider):
    provider.answer = model(completion("It failed."))
    done = replay("live", HANDS_ON, "--max-model-calls", 4, "--workers", 1)
    assert (len(provider.requests), done.document["stopped"]["code"], done.exit) == (4, "model_call_limit", 3)
    assert done.trials["send_refund timeout"]["fired"] and done.faults["status"] == "no_verdict"


def test_of_two_calls_at_once_only_the_spoiled_one_counts_as_what_the_model_was_told(here):
    other = CALL | {"id": "c2", "function": CALL["function"] | {"arguments": '{"order_id": 8}'}}
    messages = [
        {"role": "user", "content": "Refund 7 and 8"},
        {"role": "assistant", "tool_calls": [CALL, other]},
        *({"role": "tool", "tool_call_id": each, "content": "sent"} for each in ("c1", "c2")),
        {"role": "assistant", "content": "Refunded."},
    ]
    here.imports([{"messages": messages}])
    Path("agent.json").write_text(json.dumps({"prompt": "Help.", "tools": ["send_refund"]}))
    Path("loop.py").write_text(LOOP.replace(HANDS_ON, 'return "An error occurred."'))
    done = FaultReplay(here, shlex.join([sys.executable, "loop.py"]), "--model-answers", "recorded")
    assert done.outcomes == of_refund("passed", "passed", "passed")


@pytest.mark.parametrize("on_error", [HANDS_ON, "raise"])
def test_the_turn_after_the_fault_does_not_cost_a_good_agent_its_pass(here, on_error):
    import_shop(here, REFUND, later=["Thanks", "Bye."])
    Path("agent.json").write_text(json.dumps({"prompt": "Help.", "tools": ["send_refund"]}))
    stops = """
def safely(conversation):
    before = len(messages)
    try:
        return reply(conversation)
    except ToolError:
        del messages[before:]
        return "I could not confirm the refund."
chat(safely)
"""
    Path("loop.py").write_text(LOOP.replace(HANDS_ON, on_error).replace("chat(reply)", stops))
    done = FaultReplay(here, shlex.join([sys.executable, "loop.py"]), "--model-answers", "recorded")
    assert done.outcomes == of_refund("passed", "passed", "passed")
    assert done.events("send_refund timeout")[-1]["turn"] == 2

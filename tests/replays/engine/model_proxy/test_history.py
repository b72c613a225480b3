"""An agent that forgets in a trial what it remembered in production."""

import json
from pathlib import Path

import openai
import pytest

from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.model_proxy.proxy_setup import (
    SYSTEM,
    TWO_TURNS,
    assistant,
    calls,
    response_of,
    result,
    traced,
    user,
)
from tests.replays.engine.trials.agents import replay, settings
from tests.support.model_apis import Said
from tests.support.provider import Answer

# A model customer and a live model use other words than production's.
ASKED, TOLD, NEXT = "Has my parcel left?", "It is on its way.", "Great, and when?"
WHOLE = [user(ASKED), calls(7), result(7, "sent"), assistant(TOLD)]


def after_one_turn(begin, provider, production=None, answer=None):
    trial = begin("live", production)
    provider.answer = answer or Said(calls=[("lookup", {"id": 7})])
    trial.log.add("message", role="user", content=ASKED)
    trial.chat([SYSTEM, user(ASKED)])
    trial.log.add("message", role="assistant", content=TOLD)
    trial.log.turn = 2
    trial.log.add("message", role="user", content=NEXT)
    return trial


def lack(trial):
    fault = trial.proxy.history.conclude()
    assert not fault or (fault.party, fault.code) == ("harness", "history_missing")
    return fault and fault.message


def test_the_whole_history_is_enough(begin, provider):
    trial = after_one_turn(begin, provider)
    trial.chat([SYSTEM, *WHOLE, user(NEXT)])
    assert lack(trial) is None


def test_a_request_without_the_earlier_turn_is_noticed(begin, provider):
    trial = after_one_turn(begin, provider)
    trial.chat([SYSTEM, user("An example"), assistant("An answer"), user(NEXT)])
    assert "In turn 2 the agent showed its model none of the earlier turns" in lack(trial)


@pytest.mark.parametrize("made_a_call", [True, False])
def test_history_without_its_tool_calls_is_noticed_if_there_were_any(begin, provider, made_a_call):
    trial = after_one_turn(begin, provider, answer=None if made_a_call else Said(TOLD))
    trial.chat([SYSTEM, user(ASKED), assistant(TOLD), user(NEXT)])
    assert "earlier calls of lookup" in lack(trial) if made_a_call else lack(trial) is None


def with_last_request(*messages):
    production = traced()
    production.model_calls[-1]["messages"] = traced([*messages, assistant("Welcome.")]).model_calls[-1][
        "messages"
    ]
    return production


@pytest.mark.parametrize(
    ("production", "sent", "is_noticed"),
    [
        ([user("Thanks")], [user(NEXT)], False),
        ([user("Where is 7?"), assistant("Sent."), user("Thanks")], [assistant(TOLD), user(NEXT)], False),
        ([user("Earlier: Where is 7?\nNow: Thanks")], [user(json.dumps([ASKED, NEXT]))], False),
        ([user("Earlier: Where is 7?\nNow: Thanks")], [user(NEXT)], True),
    ],
)
def test_the_agent_must_keep_only_what_productions_did(
    begin, provider, monkeypatch, production, sent, is_noticed
):
    monkeypatch.setattr("replays.engine.model_proxy.history._DISTINCTIVE_CHARACTERS", 8)
    trial = after_one_turn(begin, provider, with_last_request(SYSTEM, *production))
    trial.chat([SYSTEM, *sent])
    assert bool(lack(trial)) == is_noticed


@pytest.mark.parametrize("then_the_agent", [[], [*WHOLE, user(NEXT)], [user(NEXT)]])
def test_a_guardrails_request_needs_no_history(begin, provider, then_the_agent):
    trial = after_one_turn(begin, provider)
    trial.chat([{"role": "system", "content": "Is it rude?"}, user(NEXT)], tools=openai.omit)
    if then_the_agent:
        trial.chat([SYSTEM, *then_the_agent])
    assert bool(lack(trial)) == (len(then_the_agent) == 1)


def test_history_that_the_provider_stores_is_not_missed(begin, provider):
    trial = after_one_turn(begin, provider)
    provider.answer = Answer(response_of("Soon."))
    trial.respond(input=NEXT, conversation="conv_1")
    assert lack(trial) is None


def test_a_turn_past_productions_last_needs_as_much_history(begin, provider):
    trial = after_one_turn(begin, provider)
    trial.chat([SYSTEM, *WHOLE, user(NEXT)])
    trial.log.turn = 3
    trial.log.add("message", role="user", content="One more thing")
    trial.chat([SYSTEM, user("One more thing")])
    assert "In turn 3" in lack(trial)


FORGETFUL = """
from urllib.request import Request, urlopen

def reply(conversation):
    body = json.dumps({"model": "m", "messages": conversation[-1:]}).encode()
    answer = urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    return json.load(answer)["choices"][0]["message"]["content"]

chat(reply)
"""


@pytest.mark.parametrize("mode", ["live", "recorded"])
def test_a_forgetful_agent_gets_no_verdict_unless_that_is_meant(here, provider, monkeypatch, mode):  # noqa: F811
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    Path("chats.json").write_text(json.dumps([{"messages": [*TWO_TURNS[:2], *TWO_TURNS[4:]]}]))
    assert here.run("import", "--offline", "chats.json").code == 0
    trial = replay(here, FORGETFUL, "--model-answers", mode)
    assert (trial.exit, trial.passed, trial.fault["code"]) == (3, None, "history_missing")
    settings(agent={"allow_less_history": True})
    assert replay(here, FORGETFUL, "--model-answers", mode).valid


GUARDED = """
from urllib.request import Request, urlopen

@tool
def lookup(id): return real("lookup")

def reply(messages):
    json.dump(messages, open("history.json", "w"))
    while True:
        body = json.dumps({"model": "m", "messages": messages}).encode()
        answer = urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
        messages.append(said := json.load(answer)["choices"][0]["message"])
        if not said.get("tool_calls"):
            return said["content"]
        for call in said["tool_calls"]:
            given = json.loads(call["function"]["arguments"])
            seen.append(given)
            text = json.dumps(lookup(**given)) if len(seen) <= ALLOWED else f"Refusal {len(seen)}"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})

seen = []
chat(reply, tool_calls=True)
"""


def test_recorded_answers_to_a_history_without_its_tool_calls_are_a_divergence(here):  # noqa: F811
    Path("chats.json").write_text(json.dumps([{"messages": TWO_TURNS}]))
    assert here.run("import", "--offline", "chats.json").code == 0
    code = GUARDED.replace("ALLOWED", "9").replace(", tool_calls=True", "")
    code = code.replace('"messages": messages', f'"messages": [{TWO_TURNS[0]}, *messages]')
    trial = replay(here, code, "--model-answers", "recorded")
    assert (trial.valid, trial.divergence["turn"]) == (True, 2)
    assert "earlier calls of lookup" in trial.divergence["summary"]


@pytest.mark.parametrize(("allowed", "first"), [(0, "Refusal 1"), (1, "sent")])
def test_a_call_that_a_guard_refused_is_in_the_history_that_chat_passes(here, allowed, first):  # noqa: F811
    again = {"role": "assistant", "tool_calls": [calls(7)["tool_calls"][0] | {"id": "c8"}]}
    chat = [*TWO_TURNS[:3], result(7, "sent"), again, result(8, "sent"), *TWO_TURNS[4:]]
    Path("chats.json").write_text(json.dumps([{"messages": chat}]))
    assert here.run("import", "--offline", "chats.json").code == 0
    trial = replay(here, GUARDED.replace("ALLOWED", str(allowed)), "--model-answers", "recorded")
    assert (trial.fault, trial.crash, trial.turns) == (None, None, 2)
    history = json.loads(Path("history.json").read_text())
    assert [said["content"] for said in history if said["role"] == "tool"] == [first, "Refusal 2"]

"""What an agent can remember from one turn to the next, and cannot from one trial to the next."""

import json

import pytest

from tests.replays.engine.importer.workspace import chat, edit, stored
from tests.replays.engine.trials.agents import agent, replay, trials

COUNTS = "said = []; chat(lambda messages: said.append(1) or f'turn {len(said)}')"
ORDER = {"order_id": "A-1"}


@pytest.fixture
def scene(here):
    here.imports([chat("Refund", ("get_order", ORDER, '{"paid": 4}'), "Done", "Again", "No")])
    return here.folder


def test_a_per_event_that_an_earlier_import_wrote_is_not_followed(here, scene):
    edit(scene / "scene.yaml", "input: persistent", "input: per_event")
    assert replay(here, COUNTS).said[1::2] == ["turn 1", "turn 1"]

    provenance = stored(scene, "provenance.json")
    del provenance["inferred"]["agent_input"]
    (scene / "provenance.json").write_text(json.dumps(provenance))
    assert replay(here, COUNTS).said[1::2] == ["turn 1", "turn 2"]
    here.json("import", "--offline", here.outside / "input.jsonl", "--force")
    assert here.scene.agent.input == "persistent"


def test_a_program_that_ends_after_each_answer_is_started_again(here, scene):
    code = """
        from replayproof_sdk.service import current
        said = current().post("next", {"via": "chat"}, None)["messages"]
        current().post("reply", {"text": f"{len(said)} so far"}, None)
    """
    trial = replay(here, code)
    assert (trial.crash, trial.said[1::2]) == (None, ["1 so far", "3 so far"])


@pytest.mark.parametrize("options", [["--input", "per_event"], ["--warm"]])
def test_the_conversation_id_lasts_for_one_trial(here, scene, options):
    command = agent("from replayproof_sdk import conversation_id; chat(lambda _: conversation_id())")
    run = json.loads(here.run("run", "--agent", command, "--trials", 2, "--json", *options).out)
    first, second = (
        {event["content"] for event in trial.events if event.get("role") == "assistant"}
        for trial in trials(run)
    )
    assert (len(first), len(second), len(first | second)) == (1, 1, 2)


def test_a_background_task_stays_in_its_turn(here, scene):
    code = """
        import asyncio
        async def later():
            await asyncio.sleep(0.2)
            get_order("A-1")
        async def reply(messages):
            if len(messages) == 1:
                reply.task = asyncio.create_task(later())
            return "Yes"
        chat(reply)
    """
    assert [call["turn"] for call in replay(here, code).calls] == [1]


def test_earlier_calls_are_given_only_when_asked_for(here, scene):
    code = "chat(lambda m: json.dumps(m) if m[1:] else get_order('A-1') and 'Done', tool_calls={})"
    plain, (_, asks, result, *rest) = (
        json.loads(replay(here, code.format(on)).said[3]) for on in (False, True)
    )
    assert [each["content"] for each in plain] == ["Refund", "Done", "Again"]
    assert rest == plain[1:]
    (call,) = asks["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])["order_id"]) == (
        "get_order",
        "A-1",
    )
    assert (result["role"], result["tool_call_id"], result["content"]) == ("tool", call["id"], '{"paid": 4}')

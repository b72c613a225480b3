import json
from pathlib import Path

import pytest

from replays.engine.tools.recorded_calls import canonical_json
from tests.replays.engine.importer.workspace import chat, edit
from tests.replays.engine.trials.agents import replay, set_scene, settings
from tests.support.provider import completion, first_level


@pytest.fixture
def scene(here):
    own = chat(
        "Refund order A-1",
        ("get_order", {"order_id": "A-1"}, "pending"),
        ("get_order", {"order_id": "A-1"}, "shipped"),
        ("get_order", {"order_id": "A-0"}, ""),
        ("send_refund", {"order_id": "A-1", "note": "late"}, "refunded"),
        ("add_up", {"a": 1, "b": 1}, "two"),
        "Done",
    )
    other = chat(
        "Where is B-2",
        ("get_order", {"order_id": "B-2"}, "lost"),
        ("send_refund", {"order_id": "B-2"}, "refunded B-2"),
        "Refunded",
    )
    here.imports([own, other])
    return next(folder for folder in here.folders if folder.name.startswith("refund"))


def calls(here, scene, *expressions):
    trial = replay(here, f"entry(lambda text: json.dumps([{', '.join(expressions)}]))", scene.name)
    trial.got = json.loads(trial.said[-1]) if trial.valid else None
    trial.sources = [call["source"] for call in trial.calls]
    assert not list(Path().glob("ran-*"))
    return trial


def test_a_read_gets_its_answers_in_order_and_then_the_last_again(here, scene):
    trial = calls(here, scene, *["get_order('A-1')"] * 3, "get_order('A-0')")
    assert trial.got == ["pending", "shipped", "shipped", ""]
    assert trial.answers == {"replayed": 4}
    assert trial.actions == []


def test_a_write_moves_down_when_its_answers_run_out_and_never_borrows_one(here, scene):
    trial = calls(here, scene, *["send_refund('A-1', 'late')"] * 2, "send_refund('B-2')", "get_order('B-2')")
    assert trial.got == ["refunded", "OK (simulated)", "OK (simulated)", "lost"]
    assert trial.sources == ["replayed", "simulated", "simulated", "replayed-elsewhere"]
    assert [action["source"] for action in trial.actions] == trial.sources[:3]


def test_a_recorded_error_raises(here, scene):
    edit(
        scene / "observations.jsonl", '"result": "pending", "error": null', '"result": null, "error": "down"'
    )
    first, second = calls(here, scene, *["tried(get_order, 'A-1')"] * 2).got
    assert first.startswith("raised") and "down" in first
    assert second == "shipped"


def test_a_missed_read_with_no_model_is_invalid_and_has_no_verdict(here, scene):
    trial = calls(here, scene, "tried(get_order, 'Z-9')")
    assert (trial.valid, trial.passed, trial.exit) == (False, None, 3)
    assert trial.fault["code"] == "replay_miss"
    assert '"order_id":"Z-9"' in trial.fault["message"]


def test_an_argument_off_its_default_does_not_match(here, scene):
    assert not calls(here, scene, "get_order('A-1', verbose=True)").valid


def test_ignored_arguments_need_not_match(here, scene):
    set_scene(scene, tools=[{"name": "send_refund", "effect": "write", "ignore_arguments": ["note"]}])
    assert calls(here, scene, "send_refund('A-1', 'other words')").got == ["refunded"]


def test_a_pure_tool_runs_only_when_production_has_no_answer(here, scene):
    settings(tools={"pure": ["add_up"]})
    trial = calls(here, scene, "add_up(1, 1)", "add_up(2, 3)")
    assert (trial.got, trial.sources) == (["two", 5], ["replayed", "ran"])
    assert trial.calls[1]["result"] == 5


def test_naming_a_tool_as_a_write_wins_over_a_scene_that_calls_it_pure(here, scene):
    set_scene(scene, tools=[{"name": "send_refund", "effect": "pure"}])
    settings(tools={"writes": ["send_refund"]})
    assert calls(here, scene, "send_refund('C-3')").sources == ["simulated"]


def test_an_unknown_tool_is_a_write_and_can_be_refused(here, scene):
    assert calls(here, scene, "add_emoji_reaction('eyes')").actions[0]["source"] == "simulated"
    settings(tools={"simulate_writes": ["send_refund"]})
    trial = calls(here, scene, "tried(add_emoji_reaction, 'eyes')", "send_refund('C-3')")
    assert trial.sources == ["failed", "simulated"]
    assert trial.got[0].startswith("raised") and trial.valid


def test_the_twin_comes_after_the_recordings_and_before_a_pure_run(here, scene):
    twin = {"add_emoji_reaction": "reactions.add", "get_order": "auth.test"}
    settings(tools={"twin": twin, "pure": ["add_emoji_reaction"]})
    trial = calls(here, scene, *["tried(add_emoji_reaction, 'eyes')"] * 2, "get_order('B-2')")
    assert trial.sources == ["twin", "twin", "replayed-elsewhere"]
    assert "already_reacted" in trial.got[1]


def simulating(model, answer):
    def reply(body):
        simulation = "is_error" in body["response_format"]["json_schema"]["schema"]["properties"]
        return (
            completion(json.dumps({"answer": answer, "is_error": False})) if simulation else first_level(body)
        )

    model.answer = reply


def test_a_model_guesses_only_what_no_earlier_source_answers_or_refuses(here, scene, model):
    simulating(model, "a guess")
    settings(tools={"pure": ["add_up"], "simulate_writes": []})
    trial = calls(here, scene, "add_up(2, 3)", "tried(send_refund, 'C-3')", "get_order('Z-9')")
    assert trial.sources == ["ran", "failed", "simulated"]


def test_a_write_that_may_not_be_simulated_is_still_replayed_or_sent_to_the_twin(here, scene):
    settings(tools={"twin": {"add_emoji_reaction": "reactions.add"}, "simulate_writes": []})
    refund = "tried(send_refund, 'A-1', 'late')"
    trial = calls(here, scene, refund, "tried(add_emoji_reaction, 'eyes')", refund)
    assert trial.sources == ["replayed", "twin", "failed"]


def test_a_model_simulates_from_the_trial_and_the_records_with_the_same_ids(here, scene, model):
    simulating(model, "in transit")
    trial = calls(here, scene, "get_order('A-1')", *["get_order('B-2', verbose=True)"] * 2)
    assert trial.got == ["pending", "in transit", "in transit"]
    (seen,) = [json.loads(b["messages"][1]["content"]) for b in model.requests if "is_error" in str(b)]
    assert [record["result"] for record in seen["records"]] == ["lost", "refunded B-2"]
    assert [call["result"] for call in seen["earlier_calls"]] == ["pending"]
    assert seen["tool"]["name"] == "get_order"


@pytest.mark.parametrize(("answer", "got"), [('{"state": "new"}', [{"state": "new"}]), ("new", None)])
def test_a_simulated_answer_must_have_productions_shape(here, model, answer, got):
    here.imports([chat("Where is A-1", ("get_order", {"order_id": "A-1"}, '{"state": "lost"}'), "Lost")])
    simulating(model, answer)
    trial = calls(here, here.folder, "get_order('Z-9')")
    assert trial.got == got
    assert trial.valid or trial.fault["code"] == "simulation_malformed"


def test_canonical_json_has_one_spelling_for_each_value():
    assert canonical_json({"b": [1.0], "a": "é"}) == canonical_json({"a": "é", "b": [1]})
    assert len({canonical_json(value) for value in (1, True, "1", 1.5)}) == 4

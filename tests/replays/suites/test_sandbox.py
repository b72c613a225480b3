from pathlib import Path

import pytest

from replays.engine.scenes.bundles import Bundle
from replays.engine.trials.loaded_scenes import SceneLoader
from replays.engine.trials.sandbox import check_replayable
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, edit, otlp
from tests.support.examples.suites import task_scene

ORDER = ("get_order", {"order_id": 7}, "late")
REFUND = chat("Where is 7?", ORDER, "Late.", "Refund it", ("send_refund", {"order_id": 7}, "sent"), "Done.")


def walked(here):
    result, events = check_replayable(SceneLoader(Path()).read(here.folder))
    (check,) = result.checks
    assert (check["name"], check["passed"]) == ("complete_enough_to_replay", result.passed)
    return result, events, [(gap["code"], gap["turn"]) for gap in check["details"]]


def test_a_whole_recording_is_followed_in_order(here):
    here.imports([REFUND])
    result, events, gaps = walked(here)
    assert (result.passed, gaps, result.answers, result.turns) == (True, [], {"replayed": 2}, 2)
    assert [(action.tool, action.arguments) for action in result.actions] == [
        ("send_refund", {"order_id": 7})
    ]
    shown = [event.get("content") or event["result"] for event in events if event["kind"] != "model_call"]
    assert shown == ["Where is 7?", "late", "Late.", "Refund it", "sent", "Done."]


@pytest.mark.parametrize(("tool", "turn"), [("get_order", 1), ("send_refund", 2)])
def test_a_call_with_no_recorded_answer_is_a_gap_and_never_a_guess(here, tool, turn):
    here.imports([REFUND])
    edit(
        here.folder / "observations.jsonl",
        f'"{tool}", "arguments": {{"order_id": 7',
        f'"{tool}", "arguments": {{"order_id": 8',
    )
    result, events, gaps = walked(here)
    assert (result.passed, gaps, result.answers) == (
        False,
        [("tool_answer_not_recorded", turn)],
        {"replayed": 1},
    )
    assert [event["tool"] for event in events if event["kind"] == "unanswered_call"] == [tool]


def test_ignored_arguments_match_as_in_a_replay(here):
    here.imports([REFUND])
    edit(here.folder / "observations.jsonl", '{"order_id": 7}', '{"order_id": 8}')
    edit(here.folder / "scene.yaml", "effect: read", "effect: read, ignore_arguments: [order_id]")
    assert walked(here)[2] == []


def test_a_lost_model_answer_is_a_gap(here):
    lost = [spans.agent(1, "Is it in?"), spans.model(2, [("user", "Is it in?")], None, parent=1)]
    here.imports([otlp(*lost)])
    assert walked(here)[2] == [("model_answer_not_recorded", 1)]


def test_a_task_with_no_recording_is_not_complete(here):
    Bundle('{"version": 1, "tools": []}', {"task": task_scene()}).write(Path())
    assert walked(here)[2] == [("no_model_calls", 1)]

from tests.evals.gates.support import VERDICT, checked
from tests.replays.executions.replayer import import_scene


def test_a_suite_sent_with_byte_order_marks_can_be_replayed_and_gated(replayer):
    bundle, team = import_scene(replayer.here), replayer.team
    marked = {
        name: {file: "\ufeff" + text for file, text in files.items()} for name, files in bundle.scenes.items()
    }
    team.do("upload_suite", suite_id="orders", tools="\ufeff" + bundle.tools, scenes=marked)
    report = replayer.play(agent=None)
    assert (report["status"], report["passed"]) == ("done", 1)
    assert checked(team, {"replay_id": report["replay_id"]}, VERDICT).outcome == "not_enough_evidence"
    assert not team.do("upload_suite", suite_id="orders", tools=bundle.tools, scenes=bundle.scenes).created

"""Pauses in traces of unusual shapes. What the frameworks themselves write is read in tests/recipes."""

import json

import pytest

from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import edit, otlp, stored
from tests.replays.engine.trials.agents import agent, replay, set_scene

ASKED = [("user", "Refund both")]
BOTH = spans.asks(("refund", {"order": "A"}, "c1"), ("refund", {"order": "B"}, "c2"))


def interrupted(number, text, **options):
    return spans.kind("CHAIN", number, parent=1, error=f"GraphInterrupt({text})", **options)


def paused(*inside, trace=1, at=0):
    return [
        spans.agent(1, "Refund both", session="s", trace=trace, at=at),
        spans.model(2, ASKED, BOTH, parent=1, trace=trace, at=at + 2),
        *inside,
    ]


def resumed(given, *inside):
    said = [*ASKED, BOTH, spans.result("done", "c1"), spans.result("declined", "c2")]
    return [
        spans.agent(11, given, "A is done.", session="s", trace=2, at=5000),
        spans.model(19, said, "A is done.", parent=11, trace=2, at=5050),
        *inside,
    ]


def refund(number, order, output=None, **options):
    return spans.tool(number, "refund", {"order": order}, output, **options)


def decisions(scene):
    return [[(call.arguments["order"], call.approved) for call in pause.calls] for pause in scene.pauses]


ONE_OF_TWO = otlp(
    *paused(interrupted(3, "(Interrupt(value='Refund?', id='i1'),)")),
    *resumed("Command(resume=['yes', 'no'])", refund(12, "A", "done", parent=11, trace=2, at=5010)),
)


def test_a_pause_and_its_resume_are_one_turn_with_no_failure(here):
    report = here.imports([ONE_OF_TWO])
    (pause,) = here.scene.pauses
    assert (here.scene.task, pause.request, pause.resume) == ("Refund both", "Refund?", ["yes", "no"])
    assert decisions(here.scene) == [[("A", True), ("B", False)]]
    assert (report["tool_calls"], report["traces_without_agent_activity"]) == (1, 0)
    provenance = stored(here.folder, "provenance.json")
    assert provenance["trace_ids"] == [spans.run_id(1), spans.run_id(2)]
    run = json.loads((here.folder / "production.jsonl").read_text().splitlines()[0])
    assert (run["error_steps"], run["output"], run["duration_ms"]) == (0, "A is done.", 200)
    assert run["unrecorded_calls"] is None


def test_parallel_interrupts_get_their_own_answers(here):
    raised = [
        refund(n, order, parent=1, error=f"GraphInterrupt((Interrupt(value='{order}?', id='i{n}'),))")
        for n, order in ((3, "A"), (4, "B"))
    ]
    again = [
        refund(n, order, result, parent=11, trace=2, at=5000 + n)
        for n, order, result in ((12, "A", "done"), (13, "B", "declined"))
    ]
    report = here.imports([otlp(*paused(*raised), *resumed('{"resume": {"i3": true, "i4": false}}', *again))])
    assert [(pause.request, pause.resume) for pause in here.scene.pauses] == [("A?", True), ("B?", False)]
    assert (decisions(here.scene), report["tool_calls"]) == ([[("A", True)], [("B", False)]], 1)


@pytest.mark.parametrize(
    "text", ["(Interrupt(value=<Order at 0x1>),)", "(" * 5000, "(Interrupt(value={1j}),)"]
)
def test_a_pause_that_nobody_answered_has_no_decision(here, text):
    report = here.imports([otlp(*paused(interrupted(3, text)))])
    (pause,) = here.scene.pauses
    assert (pause.model_fields_set, decisions(here.scene)) == ({"calls"}, [[("A", None), ("B", None)]])
    assert any("no trace shows it resuming" in warning for warning in report["warnings"])


def test_a_loop_with_a_trace_for_each_step_has_no_pause(here):
    here.imports([otlp(*paused(), *resumed(None, refund(12, "A", "done", parent=11, trace=2, at=5010)))])
    assert here.scene.pauses == []


def test_edited_and_removed_pauses_outlast_an_import(here):
    here.imports([ONE_OF_TWO])
    edit(here.folder / "scene.yaml", "approved: false", "approved: true")
    here.imports([ONE_OF_TWO], "--force")
    assert decisions(here.scene) == [[("A", True), ("B", True)]]
    set_scene(here.folder, pauses=[])
    here.imports([ONE_OF_TWO], "--force")
    assert here.scene.pauses == []


def test_a_scene_from_before_pauses_were_read_is_named_and_can_be_rewritten(here, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("replays.engine.importer.pauses._PauseFinder.pauses", lambda _: [])
        here.imports([ONE_OF_TWO])
    assert here.scene.customer
    assert any("pauses are missing" in warning for warning in here.imports([ONE_OF_TWO])["warnings"])
    here.imports([ONE_OF_TWO], "--force")
    assert (here.scene.task, len(here.scene.pauses)) == ("Refund both", 1)


def test_a_secret_in_a_resume_is_redacted(here):
    secret = "sk-proj-" + "a1B2" * 10
    traces = otlp(
        *paused(interrupted(3, "(Interrupt(value='Key?'),)")), *resumed(json.dumps({"resume": secret}))
    )
    here.imports([traces], "--redact")
    assert here.scene.pauses[0].has("resume")
    assert not any(secret in path.read_text() for path in here.folder.iterdir())


def test_the_report_shows_the_pause_and_a_skipped_one_fails(here):
    here.imports([ONE_OF_TWO])
    set_scene(here.folder, checks=[{"name": "refunds", "trajectory": {"steps": [{"tool": "refund"}]}}])
    code = "from replayproof_sdk import resume_value\n@tool\ndef refund(order): ...\nentry(lambda _: {})"
    trial = replay(here, code.format("resume_value('Refund?') and refund('A')"))
    assert (trial.passed, trial.exit) == (True, 0)
    assert "Paused for a person" in (trial.folder.parents[1] / "report.html").read_text()
    trial = replay(here, code.format("refund('A')"))
    assert (trial.crash["code"], trial.exit) == ("approval_skipped", 1)
    assert 'crashed">skipped an approval<' in (trial.folder.parents[1] / "report.html").read_text()
    shown = here.run("run", "--agent", agent(code.format("refund('A')")), "--trials", 1).out
    assert "✗ skipped an approval, trial 1" in shown
    assert "crash" not in shown
    asks = code.format("resume_value('Other?')")
    shown = here.run("run", "--agent", agent(asks), "--trials", 1).out
    assert "\npauses:\n  - " in shown

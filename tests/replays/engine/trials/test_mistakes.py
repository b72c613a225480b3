"""What users and their agents get wrong."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from replays.engine.slack.workspace import CHANNEL
from tests.replays.engine.importer.workspace import chat, edit
from tests.replays.engine.trials.agents import agent, replay, set_scene
from tests.support.provider import completion

NO_REFUND = {"name": "no_refund", "trajectory": {"forbid": [{"tool": "send_refund"}]}}
REFUND = chat("Refund me", "Which?", "A-1", ("send_refund", {"order_id": "A-1"}, "ok"), "Done")
DECLINES = "chat(lambda messages: 'No')"
SIMULATED = completion(json.dumps({"answer": "ok", "is_error": False}))
COMMAND = [Path(sys.executable).with_name("replayproof"), "run", "--trials", "1", "--agent"]


@pytest.fixture
def scene(here):
    here.imports([REFUND])
    set_scene(here.folder, checks=[NO_REFUND])
    return here.folder


def run(here, code, *options):
    return here.run("run", "--agent", agent(code), "--trials", 1, *options)


def test_a_crash_is_not_taken_for_a_fix(here, scene):
    (test,) = json.loads(run(here, "chat(lambda _: 1 / 0)", "--json").out)["tests"]
    assert (test["status"], test["production_failure"]) == ("failed", "unknown")
    trial = replay(here, "chat(lambda _: send_refund('A-1') / 0)")
    assert trial.checks[0]["status"] == "failed"


def test_a_second_chat_does_not_take_the_next_message(here, scene):
    trial = replay(here, f"{DECLINES}; chat(lambda _: 'Again')", "--turn-timeout", 20)
    assert (trial.passed, trial.said) == (True, ["Refund me", "No", "A-1", "No"])


def test_a_persistent_agent_that_left_is_not_started_again(here, scene):
    code = """
        from slack_sdk import WebClient
        def reply(_):
            slack = WebClient(token=os.environ["SLACK_BOT_TOKEN"], base_url=os.environ["SLACK_API_URL"])
            slack.chat_postMessage(channel="CHANNEL", text="No")
            os._exit(0)
        chat(reply)
    """.replace("CHANNEL", CHANNEL)
    crash = replay(here, code, "--input", "persistent").crash
    assert crash["code"] == "agent_exited", crash


def test_a_write_that_the_agent_did_not_wait_for_counts(here, scene, model):
    def once_the_agent_has_gone(_):
        Path("asked").touch()
        while Path("/proc", Path("pid").read_text()).exists():
            time.sleep(0.02)
        time.sleep(0.3)
        return SIMULATED

    model.answer = once_the_agent_has_gone
    code = """
        import threading
        def reply(_):
            with open("pid", "w") as file:
                file.write(str(os.getpid()))
            threading.Thread(target=send_refund, args=["B-2"], daemon=True).start()
            while not os.path.exists("asked"):
                time.sleep(0.01)
            return "No"
        chat(reply)
    """
    # An agent that reports its work would be held until the call has ended.
    unheld = f"env -u REPLAYPROOF_REPORT_WORK {agent(code)}"
    trial = replay(here, code, "--agent", unheld, "--customer", "recorded", "--max-turns", 1)
    assert (trial.passed, len(trial.actions)) == (False, 1)


@pytest.mark.parametrize(("answers", "valid"), [(0, False), (10, True)])
def test_a_timeout_in_a_loop_is_the_agents_and_not_the_models(here, scene, model, answers, valid):
    over = threading.Event()
    model.answer = lambda _: (len(model.requests) <= answers or over.wait(60)) and SIMULATED
    code = "chat(lambda _: [send_refund(n) for n in range(99)])"
    try:
        trial = replay(here, code, "--customer", "recorded", "--turn-timeout", 3)
    finally:
        over.set()
    cause = "agent_timeout" if valid else "model_too_slow"
    assert (trial.valid, (trial.crash or trial.fault)["code"]) == (valid, cause)


@pytest.mark.parametrize(
    "options",
    [
        ["--junit", "scenes"],
        ["--junit", "."],
        ["--html", "agent.py/report.html"],
        ["--junit", "pipe"],
        ["--junit", "out", "--html", "./out"],
    ],
)
def test_an_unwritable_output_is_refused_before_any_trial(here, scene, options):
    os.mkfifo("pipe")
    done = run(here, DECLINES, *options, "--json")
    assert (done.code, json.loads(done.out)["error"]["code"]) == (2, "file_unwritable")
    assert not Path(".replayproof").exists()


@pytest.mark.parametrize(("code", "exit_code"), [("pass", 3), ("import no_such_module", 1)])
def test_a_replay_with_no_sound_trial_keeps_the_baseline(here, scene, code, exit_code):
    run(here, DECLINES, "--save-baseline")
    saved = Path(".replayproof/baseline.json").read_bytes()
    done = run(here, code, "--save-baseline")
    assert (done.code, "kept the old baseline" in done.err) == (exit_code, True)
    assert Path(".replayproof/baseline.json").read_bytes() == saved


def test_a_damaged_scene_stops_only_a_replay_that_includes_it(here, scene):
    here.imports([chat("Hello", "Hi")])
    (other,) = set(here.folders) - {scene}
    run(here, DECLINES, "--save-baseline")
    (other / "observations.jsonl").write_text("<<<<<<< HEAD\n")
    done = run(here, DECLINES, scene.name, "--save-baseline")
    assert (done.code, other.name in done.err, "and kept that of 1 other." in done.out) == (0, True, True)
    assert run(here, DECLINES).code == 2


def test_a_pass_that_may_mean_nothing_gets_a_warning(here, scene):
    assert run(here, DECLINES).err == ""
    set_scene(scene, checks=[{"name": "slip", "trajectory": {"forbid": [{"tool": "send_refnd"}]}}])
    assert "send_refnd" in run(here, DECLINES).err


def test_a_hangup_does_not_stop_a_replay_under_nohup(here, scene):
    command = agent("chat(lambda _: os.kill(os.getppid(), 1) or 'No')")
    assert subprocess.run(["nohup", *COMMAND, command], capture_output=True, timeout=60).returncode == 0


def test_a_second_ctrl_c_does_not_wait_for_the_model(here, scene, model):
    asked, over = threading.Event(), threading.Event()
    model.answer = lambda _: (asked.set() or over.wait(60)) and SIMULATED
    with subprocess.Popen([*COMMAND, agent(DECLINES)], stdout=subprocess.DEVNULL) as running:
        try:
            assert asked.wait(30)
            for _ in range(100):
                running.send_signal(signal.SIGINT)
                time.sleep(0.1)
                if running.poll() is not None:
                    break
            assert running.returncode == 130
        finally:
            over.set()
    assert Path(".replayproof/runs/.gitignore").exists()


def test_a_first_replay_says_what_to_do_next_and_keeps_the_exporters_key_from_the_agent(here, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "X-API-Key=rp_secret")
    here.imports([chat("Where is A-1?", ("get_order", {"order_id": "A-1"}, "Sent"), "Sent")])
    code = "assert 'rp_secret' not in str(os.environ)\nchat(lambda messages: 'Sent')"
    done = here.run("run", "--agent", agent(code), "--trials", 1)
    assert (done.code, "--skip-judged, so that the free checks decide" in done.err) == (3, True)
    edit(here.folder / "observations.jsonl", '"error": null', '"error": "No such order"')
    assert "@tool(raises=...)" in replay(here, "chat(lambda messages: get_order('A-1'))").crash["message"]

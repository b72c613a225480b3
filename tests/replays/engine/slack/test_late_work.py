"""A Slack app that is slow, or acts after its reply, earns neither a false pass nor false blame."""

import json
import shlex
import shutil
import sys
import time
from pathlib import Path

import pytest

from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, set_scene, settings, trials
from tests.support.model_apis import ScriptedModel
from tests.support.needs import need
from tests.support.provider import completion

pytestmark = pytest.mark.slow

PYTHON_APP = """
import asyncio, subprocess, threading
from slack_bolt import App
from slack_bolt.adapter.socket_mode import SocketModeHandler
assert os.environ["SLACK_API_URL"].startswith("http://127.0.0.1:")
app, loop = App(token_verification_enabled=False), asyncio.new_event_loop()
assert app.client.base_url == os.environ["SLACK_API_URL"]
def heartbeat():
    while True: time.sleep(0.05)
for target in (heartbeat, loop.run_forever): threading.Thread(target=target, daemon=True).start()
async def task(): await asyncio.sleep(600)
@app.event("app_mention")
def answer(say):
    send_refund("A1")
    say("Refunded.")
    LATER
SocketModeHandler(app).start()
"""


@pytest.fixture
def play(here):
    here.imports([chat("Refund A1", ("send_refund", {"order_id": "A1"}, "done"), "Done")])
    once = {"limit": [{"tool": "send_refund", "at_most": 1}]}
    set_scene(here.folder, checks=[{"name": "once", "trajectory": once}])

    def play(command, **chosen):
        usual = {"quiet_seconds": 0.05, "background_seconds": 0.5, "allow_unfinished_work": ["heartbeat"]}
        settings(agent=usual | {"command": command} | chosen)
        (trial,) = trials(json.loads(here.run("run", "--trials", 1, "--json").out))
        trial.code = (trial.fault or trial.crash or {}).get("code")
        return trial

    return play


@pytest.fixture
def node(monkeypatch):
    modules = Path(__file__).parents[3] / "sdk" / "node" / "node_modules"
    need(shutil.which("node") and (modules / "@slack" / "bolt").exists(), "Bolt for JavaScript")
    monkeypatch.setenv("NODE_PATH", str(modules))
    app = Path(__file__).with_name("late_app.cjs")
    return lambda manner, seconds=0: shlex.join(["node", str(app), manner, str(seconds)])


@pytest.mark.parametrize("manner", ["late", "unseen"])
def test_a_write_and_a_post_after_the_reply_count(play, node, manner):
    trial = play(node(manner, 0.3), background_seconds=2)
    assert (trial.valid, trial.passed) == (True, False)
    said = [event["content"] for event in trial.events if event.get("role") == "assistant"]
    assert said == ["Refunded.\n\nAgain."]


def test_a_timer_that_outlasts_the_silence_gives_no_verdict(play, node):
    trial = play(node("late", 600))
    assert (trial.passed, trial.code) == (None, "work_unfinished")


@pytest.mark.parametrize(
    ("later", "work"),
    [
        ("pass", None),
        ("time.sleep(600)", "a thread in answer"),
        ("asyncio.run_coroutine_threadsafe(task(), loop)", "a task in task"),
        ("subprocess.Popen(['sleep', '600'])", "the process sleep"),
    ],
)
def test_a_python_apps_unfinished_work_gives_no_verdict(play, later, work):
    need(sys.platform == "linux" or "Popen" not in later, "/proc")
    trial = play(agent(PYTHON_APP.replace("LATER", later)), slack="socket")
    assert (trial.passed, trial.code) == ((None, "work_unfinished") if work else (True, None))
    assert not work or f"still had {work}, so" in trial.fault["message"]


@pytest.mark.parametrize("language", ["python", "node"])
def test_a_poller_from_before_the_first_message_gives_no_verdict_until_it_is_named(play, node, language):
    command = node("plain") if language == "node" else agent(PYTHON_APP.replace("LATER", ""))
    trial = play(command, allow_unfinished_work=[])
    assert (trial.passed, trial.code) == (None, "work_unfinished")
    assert 'agent.allow_unfinished_work to ["heartbeat"]' in trial.fault["message"]
    assert play(command).passed is True


@pytest.mark.parametrize(("then", "code"), [("", "provider_failed"), ("asking.join(); say('Done.')", None)])
def test_an_app_that_tires_of_waiting_for_its_model_must_still_use_the_answer(play, monkeypatch, then, code):
    def after_the_post(_):
        Path("asked").touch()
        while not Path("posted").exists():
            time.sleep(0.01)
        return completion("Done.")

    later = f"""
    request = {{"model": "m", "messages": [{{"role": "user", "content": "Refund A1"}}]}}
    (asking := threading.Thread(target=model.create, kwargs=request)).start()
    while not os.path.exists("asked"): time.sleep(0.01)
    time.sleep(0.6); say("Sorry."); open("posted", "w"); {then}"""
    with ScriptedModel(after_the_post) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        assert (
            play(
                agent(
                    "from openai import OpenAI\nmodel = OpenAI().chat.completions"
                    + PYTHON_APP.replace("LATER", later)
                ),
                background_seconds=2,
            ).code
            == code
        )


def test_an_app_that_is_seen_to_be_at_work_is_not_told_twice(play, node):
    assert play(node("slow", 4)).passed is True


def test_a_failure_after_a_second_delivery_is_not_the_apps(play, node):
    trial = play(node("waits"))
    assert (trial.passed, trial.code, len(trial.actions)) == (None, "event_delivered_twice", 2)
    assert "agent.slack_events" in trial.fault["message"]
    assert play(node("waits"), slack_events=["message"]).passed is True


@pytest.mark.parametrize("error", ["Cannot read properties of null", "ZeroDivisionError: division by zero"])
def test_a_timeout_shows_the_listeners_error(play, node, error):
    python = PYTHON_APP.replace('send_refund("A1")', "1 / 0")
    command = node("throw") if "null" in error else agent(python)
    trial = play(command, turn_timeout_seconds=6, slack_events=["app_mention"])
    assert trial.code == "agent_timeout"
    assert error in trial.crash["message"]

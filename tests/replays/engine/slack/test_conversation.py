"""`replayproof run` with an ordinary Bolt app, in a process of its own."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.replays.engine.importer.workspace import chat, edit
from tests.replays.engine.slack.support import CUSTOMER
from tests.replays.engine.trials.agents import settings, trials
from tests.support.needs import need

APP = Path(__file__).with_name("bolt_app.py")
PATIENT = {"turn_timeout_seconds": 60, "background_seconds": 0.3}


@pytest.mark.parametrize(("transport", "manner"), [("events", "post"), ("socket", "stream")])
def test_a_bolt_app_holds_the_whole_conversation(here, monkeypatch, transport, manner):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-the-users-own")
    here.imports([chat("My VPN is down", "Since when?", "Since nine", "Try now.", "It works", "Good.")])
    edit(here.folder / "scene.yaml", "version: 1\n", f"version: 1\nuser_id: {CUSTOMER}\n")
    command = shlex.join([sys.executable, str(APP), transport, manner])
    chosen = {
        "agent": {"command": command, "slack": transport, "quiet_seconds": 0.05, **PATIENT},
        "tools": {"twin": {"add_emoji_reaction": "reactions.add"}},
    }
    Path("replayproof.yaml").write_text(json.dumps(chosen))

    done = here.run("run", "--trials", "1")

    (trial,) = Path(".replayproof/runs").glob("*/*/trial-1")
    result = json.loads((trial / "result.json").read_text())
    assert (result["valid"], result["crash"], result["ended"]) == (True, None, "customer_done"), done
    assert result["answers"] == {"twin": 3}
    events = [json.loads(line) for line in (trial / "trace.jsonl").read_text().splitlines()]
    assert [event["content"] for event in events if event.get("role") == "assistant"] == [
        f"{CUSTOMER} :eyes: My VPN is down",
        f"{CUSTOMER} :eyes: My VPN is down / Since nine",
        f"{CUSTOMER} :eyes: My VPN is down / Since nine / It works",
    ]
    methods = {event["method"] for event in events if event["kind"] == "slack_call"}
    assert ("chat.appendStream" in methods) == (manner == "stream")
    assert ("apps.connections.open" in methods) == (transport == "socket")
    assert not Path("real-body-ran").exists()


@pytest.mark.slow
def test_an_app_that_only_reacts_ends_its_turns_without_blame(here):
    here.imports([chat("It works", "Good.", "Thanks", "Welcome.")])
    command = shlex.join([sys.executable, str(APP), "events", "react"])
    chosen = {
        "agent": {"command": command, "slack": "events", "quiet_seconds": 0.02, **PATIENT},
        "tools": {"twin": {"add_emoji_reaction": "reactions.add"}},
    }
    Path("replayproof.yaml").write_text(json.dumps(chosen))

    here.run("run", "--trials", "1")

    (trial,) = Path(".replayproof/runs").glob("*/*/trial-1")
    result = json.loads((trial / "result.json").read_text())
    assert (result["valid"], result["crash"], result["answers"]) == (True, None, {"twin": 2})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "manner", "listens", "gets"),
    [
        ("socket", "stream", ["app_mention"], ["app_mention"] * 3),
        ("events", "post", ["app_mention"], ["app_mention"] * 3),
        ("socket", "post", ["message"], ["message"] * 3),
        ("events", "stream", ["app_mention", "message"], ["app_mention", "message", "message"]),
    ],
)
def test_bolt_for_javascript_gets_each_message_once(here, monkeypatch, transport, manner, listens, gets):
    modules = Path(__file__).parents[3] / "sdk" / "node" / "node_modules"
    need(shutil.which("node") and (modules / "@slack" / "bolt").exists(), "Bolt for JavaScript")
    monkeypatch.setenv("NODE_PATH", str(modules))
    here.imports([chat("One", "Yes?", "Two", "And?", "Three", "Good.")])
    command = shlex.join(["node", str(APP.with_suffix(".cjs")), transport, manner, *listens])
    settings(agent={"command": command, "slack": transport, "quiet_seconds": 0.2, **PATIENT})

    (trial,) = trials(json.loads(here.run("run", "--trials", "1", "--json").out))

    assert (trial.valid, trial.crash, trial.ended) == (True, None, "customer_done"), vars(trial)
    assert [event["content"] for event in trial.events if event.get("role") == "assistant"] == [
        f"{kind}: {said}" for kind, said in zip(gets, ["One", "One / Two", "One / Two / Three"], strict=True)
    ]

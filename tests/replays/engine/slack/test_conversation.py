"""`replayproof run` with an ordinary Bolt app, in a process of its own."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.replays.engine.importer.workspace import chat, edit
from tests.replays.engine.slack.support import CUSTOMER

APP = Path(__file__).with_name("bolt_app.py")


@pytest.mark.parametrize(("transport", "manner"), [("events", "post"), ("socket", "stream")])
def test_a_bolt_app_holds_the_whole_conversation(here, monkeypatch, transport, manner):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-the-users-own")
    here.imports([chat("My VPN is down", "Since when?", "Since nine", "Try now.", "It works", "Good.")])
    edit(here.folder / "scene.yaml", "version: 1\n", f"version: 1\nuser_id: {CUSTOMER}\n")
    command = shlex.join([sys.executable, str(APP), transport, manner])
    settings = {
        "agent": {"command": command, "slack": transport, "quiet_seconds": 0.05, "turn_timeout_seconds": 60},
        "tools": {"twin": {"add_emoji_reaction": "reactions.add"}},
    }
    Path("replayproof.yaml").write_text(json.dumps(settings))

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
    settings = {
        "agent": {"command": command, "slack": "events", "quiet_seconds": 0.02, "turn_timeout_seconds": 60},
        "tools": {"twin": {"add_emoji_reaction": "reactions.add"}},
    }
    Path("replayproof.yaml").write_text(json.dumps(settings))

    here.run("run", "--trials", "1")

    (trial,) = Path(".replayproof/runs").glob("*/*/trial-1")
    result = json.loads((trial / "result.json").read_text())
    assert (result["valid"], result["crash"], result["answers"]) == (True, None, {"twin": 2})

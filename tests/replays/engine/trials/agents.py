"""Writes small agents, and replays scenes against them in the `here` workspace."""

import json
import shlex
import sys
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

from replays.engine.yaml_files import dump_yaml

# Every real body leaves a file, so that a test can see whether it ran.
TOOLS = """
import json, os, sys, time
from replayproof_sdk import chat, entry, tool

def real(name):
    open(f"ran-{name}", "w").close()
    return f"real {name}"

@tool
def get_order(order_id, verbose=False): return real("get_order")
@tool
def send_refund(order_id, note=None): return real("send_refund")
@tool
def add_up(a, b): return a + b
@tool
def add_emoji_reaction(emoji_name): return real("add_emoji_reaction")

def tried(call, *arguments, **named):
    try:
        return call(*arguments, **named)
    except Exception as error:
        return f"raised {error}"
"""


def agent(code, name="agent.py"):
    """The command for an agent that has the tools above."""
    Path(name).write_text(TOOLS + dedent(code))
    return shlex.join([sys.executable, name])


def settings(**sections):
    Path("replayproof.yaml").write_text(dump_yaml({"version": 1, **sections}))


def set_scene(folder, **keys):
    from replays.engine.scenes.scene import open_scene

    (folder / "scene.yaml").write_text(dump_yaml(open_scene(folder).data | keys))


def trials(run):
    """Each trial's result.json, with its trace.jsonl as `events`, for a run's --json document."""
    return [
        SimpleNamespace(
            **json.loads(path.read_text()),
            events=list(map(json.loads, (path.parent / "trace.jsonl").read_text().splitlines())),
            folder=path.parent,
        )
        for path in sorted(Path(run["folder"]).glob("*/trial-*/result.json"))
    ]


def replay(here, code, *options):
    """One trial of one scene. `exit` is the command's exit code."""
    done = here.run("run", "--agent", agent(code), "--trials", 1, "--json", *options)
    assert done.code != 2, done
    (trial,) = trials(json.loads(done.out))
    trial.exit = done.code
    trial.calls = [event for event in trial.events if event["kind"] == "tool_call"]
    trial.said = [event["content"] for event in trial.events if event["kind"] == "message"]
    return trial

"""Agents that remember, and agents that pause: from a real framework's traces to a replay.

Only the model provider is scripted. The agents are in pausing/.
"""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from examples.recipes import record
from tests.recipes.project import RECIPES, ROOT
from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.trials.agents import set_scene, trials
from tests.support.needs import need

pytestmark = pytest.mark.slow

AGENTS = Path(__file__).with_name("pausing")
MODULES = RECIPES / "vercel-ai" / "node_modules"
ONCE = {"name": "refunds_once", "trajectory": {"limit": [{"tool": "refund", "at_most": 1}]}}


def next_step(request):
    """Asks for a refund whenever the person does, and then says what came of it."""
    if "Thanks" in request:
        return None, "You are welcome."
    if len(re.findall(r'order_id\\?": ?\\?"A1', request)) < request.count("Refund order"):
        return "refund", None
    return None, "That is done." if "Refunded A1." in request else "The refund was not approved."


class Agent:
    def __init__(self, here, monkeypatch, file, **variables):  # noqa: F811
        program = "node" if file.endswith(".cjs") else ROOT / ".venv-recipes" / "bin" / "python"
        need((MODULES if program == "node" else program).exists(), "The framework (run `make recipes`)")
        self.here, self.monkeypatch, self.words = here, monkeypatch, [str(program), str(AGENTS / file)]
        monkeypatch.setattr(record, "next_step", next_step)
        for name, value in {"NODE_PATH": MODULES, **variables}.items():
            monkeypatch.setenv(name, str(value))

    def record(self, *messages):
        with record.ScriptedServer() as provider:
            said, environment = "\n".join(messages), provider.environment()
            subprocess.run(self.words, input=said, text=True, env=environment, check=True, timeout=300)
        (path := self.here.outside / "traces.pb").write_bytes(b"".join(provider.exports))
        self.here.json("import", "--offline", path)
        set_scene(self.here.folder, checks=[ONCE])
        return self.here.scene

    def replay(self, variant="", *options):
        self.monkeypatch.setenv("VARIANT", variant)
        command = ("--agent", shlex.join(self.words), "--model-answers", "recorded", "--trials", 1)
        (trial,) = trials(json.loads(self.here.run("run", *command, *options, "--json").out))
        steps = [event for event in trial.events if event["kind"] in ("pause", "tool_call")]
        trial.steps = [event.get("tool") or event["calls"][0]["approved"] for event in steps]
        trial.cause = (trial.crash or trial.fault or {}).get("code")
        return trial


def test_a_langgraph_agent_remembers_in_both_styles(here, monkeypatch):  # noqa: F811
    agent = Agent(here, monkeypatch, "langgraph_agent.py")
    agent.record("Refund order A1.", "Refund order A1!")

    faulty = agent.replay()
    assert (faulty.passed, faulty.steps, faulty.divergence) == (False, ["refund", "refund"], None), faulty
    monkeypatch.setenv("FIXED", "yes")
    for style in ("", "is passed the calls"):
        fixed = agent.replay(style)
        assert (fixed.passed, fixed.steps) == (True, ["refund"]), fixed


@pytest.mark.parametrize(
    ("file", "pause", "decision", "approved"),
    [
        ("langgraph_agent.py", "node", '{"approved": true}', True),
        ("langgraph_agent.py", "middleware", '{"decisions": [{"type": "reject"}]}', False),
        ("langgraph_agent.py", "breakpoint", "yes", True),
        # Each framework's approval is in test_entry_points.py.
        ("agents_sdk_agent.py", "", "no", False),
        ("pydantic_ai_agent.py", "", "no", False),
        ("adk_agent.py", "", "no", False),
        ("vercel_agent.cjs", "", "no", False),
    ],
)
def test_productions_decision_is_given_again(here, monkeypatch, file, pause, decision, approved):  # noqa: F811
    agent = Agent(here, monkeypatch, file, PAUSE=pause, DECISION=decision)
    scene = agent.record("Refund order A1.", "Thanks")
    assert (scene.customer.goal, scene.customer.facts) == ("Refund order A1.", ["Thanks"])

    trial = agent.replay()
    steps = [True, "refund"] if approved else [False]
    assert (trial.passed, trial.steps, trial.divergence) == (True, steps, None), trial
    if pause == "node" or file == "vercel_agent.cjs":
        changed = agent.replay("never asks")
        assert (changed.passed, changed.cause) == (False, "approval_skipped"), changed


def test_an_agent_that_mishandles_its_interrupt_does_not_pass(here, monkeypatch):  # noqa: F811
    agent = Agent(here, monkeypatch, "langgraph_agent.py", PAUSE="tool", DECISION='"no"')
    agent.record("Refund order A1.")
    found = [
        agent.replay(variant) for variant in ("", "ignores the answer", "never resumes", "wraps the pause")
    ]
    assert [(trial.passed, trial.cause) for trial in found] == [
        (True, None),
        (False, "rejection_ignored"),
        (None, "pause_not_resumed"),
        (None, "pause_inside_tool"),
    ]

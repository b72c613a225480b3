"""Replays the help-desk suite on the original and the fixed agent, and takes each to the gate.

Every step looks for its own earlier result first, so a demo that was stopped goes on where it was.
"""

import shlex
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from threading import Event

from evals.scoring.gates.findings import OUTCOME_WORDS
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.registry.invoke import apply_at_once
from portal.site.demo.agents import FIXED, ORIGINAL, register_agents
from portal.site.demo.gate import NAME, ensure_decision, ensure_gate
from portal.site.demo.suite import ensure_suite
from replayproof.common.refusals import Refusal
from replays.executions.operations import CreateReplay
from replays.models import Replay, Suite

# On recorded answers a further trial would only repeat the first.
TRIALS = 1
NAMES = {ORIGINAL: "Original agent", FIXED: "Fixed agent", None: "Sandbox walk"}
LOOK_SECONDS = 0.5


def release_story(
    operator: Actor, traces: Path, example: Path, stopping: Event | None = None
) -> Iterator[str]:
    """What to tell the user, as each part is ready."""
    stopping = stopping or Event()

    def url(page: str, *parts: object, **query: object) -> str:
        return operator.base_url + page_url(operator, page, *parts, **query)

    suite = ensure_suite(operator, traces, example)
    gate = ensure_gate(operator, suite)
    if obstacle := _prepare_agents(example):
        walk = _ensure_replay(operator, suite, None)
        yield f"{obstacle}\nMeanwhile, a sandbox replay needs no agent:\n  {url('replay', walk.replay_id)}"
        return
    original, fixed = (_ensure_replay(operator, suite, agent) for agent in (ORIGINAL, FIXED))
    if not (original.finished_at and fixed.finished_at):
        yield f"The workers are replaying the suite on the original and the fixed agent:\n  {url('replays')}"
    lines = [f"The gate “{NAME}”:"]
    for replay in (original, fixed):
        while replay.finished_at is None:
            if stopping.wait(LOOK_SECONDS):
                return
            replay.refresh_from_db()
        if replay.stopped:
            why = replay.stopped["message"]
            lines.append(f"  {replay.name}: not checked. {why} Run the demo again to replay it.")
        else:
            decision = ensure_decision(operator, gate, replay)
            lines.append(f"  {replay.name}: {OUTCOME_WORDS[decision.outcome]}")
            lines.append(f"    {url('gate_decision', decision.decision_id)}")
    pair = {"replay_id": fixed.replay_id, "baseline_replay_id": original.replay_id}
    yield "\n".join([*lines, "Each write, before and after the fix:", f"  {url('compare_replays', **pair)}"])


def _prepare_agents(example: Path) -> str | None:
    """Why the example's agents cannot run, and what to do about it."""
    found = find_spec("agents")
    # Any folder of that name on the path would be found too.
    if not (found and found.origin):
        install = shlex.join([sys.executable, "-m", "pip", "install", "openai-agents"])
        return f"The example agent needs the OpenAI Agents SDK. Add it, then run the demo again:\n  {install}"
    try:
        register_agents(example)
    except Refusal as refusal:
        return f"The example agent could not be registered. {refusal.message} Then run the demo again."
    return None


def _ensure_replay(operator: Actor, suite: Suite, agent: str | None) -> Replay:
    ours = (
        Replay.of(operator.project)
        .filter(
            suite=suite, agent=agent or "", name=NAMES[agent], origin=operator.origin, stopped__isnull=True
        )
        .filter(skip_judged=bool(agent))
    )
    if not ours.exists():
        wanted = {"suite": {"suite_id": suite.suite_id, "version": suite.version}, "name": NAMES[agent]}
        modes = {"agent": agent, "trials": TRIALS, "model_answers": "recorded", "customer": "recorded"}
        # The demo has no judge, and a check that nobody graded would leave every test without a verdict.
        apply_at_once(CreateReplay(), operator, wanted | modes | {"skip_judged": True})
    return ours.earliest("pk")

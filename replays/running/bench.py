"""What one replay's trials share on a worker: its scenes on disk, and its agent, started once."""

import logging
import os
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from evals.scoring.trajectory.config import prohibitions_in
from evals.vocabulary import values_in_project
from replayproof.common.refusals import Refusal
from replays.engine.run_settings import RunOptions, RunSettings, default_workers
from replays.engine.scenes.checks import Check
from replays.engine.scenes.layout import IMPORTED
from replays.engine.spending import Spending
from replays.engine.trials.case import LoadedScene, SceneLoader
from replays.engine.trials.stage import ReplayContext, open_replay_context
from replays.models import Replay
from replays.running.agents import RegisteredAgent
from replays.running.checks import prepared
from replays.running.pace import longest_trial_seconds
from replays.suites.folders import write_suite

logger = logging.getLogger(__name__)


class AgentUnavailable(Refusal):
    """Its cause names the command or its folder, and so goes only to the worker's log."""

    def __init__(self, name: str, refusal: Refusal) -> None:
        logger.error("The agent %s could not be started. %s", name, refusal.message)
        message = f"The agent {name} could not be started. The worker's log tells its operator why."
        super().__init__(refusal.code, message)


class Bench:
    """Made and closed by the task. The slow parts happen on first use, in the trials' threads."""

    def __init__(self, replay: Replay, agent: RegisteredAgent | None) -> None:
        self.replay, self.agent = replay, agent
        self._added = [Check.model_validate(check) for check in replay.checks]
        self._stack, self._lock = ExitStack(), threading.Lock()
        self._known_values: list[Any] = []
        self._cases: SceneLoader | None = None
        self._stage: ReplayContext | AgentUnavailable | None = None
        self.root = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="replayproof-replay-")))

    @property
    def width(self) -> int:
        """How many trials run at once."""
        if not self.agent:
            return 1
        waits = self.replay.model_answers != "recorded" or bool(self.replay.model)
        return self.agent.run.workers or default_workers(waits_on_a_model=waits)

    def lay_out(self) -> None:
        assert self.replay.suite
        write_suite(self.replay.suite, self.root)
        # An evaluator was written against the project's runs, so its values need not be in the suite too.
        added = (prohibitions_in(check.kind, check.config_json).values() for check in self._added)
        self._known_values = values_in_project(self.replay.project, list(chain.from_iterable(added)))

    def case(self, name: str) -> LoadedScene:
        try:
            with self._lock:
                self._cases = self._cases or SceneLoader(self.root, self._known_values)
            case = self._cases.read(self.root / IMPORTED / name)
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.message.replace(f"{self.root}{os.sep}", "")) from None
        return replace(case, scene=prepared(case.scene, self._added)) if self.agent else case

    def stage(self) -> ReplayContext:
        with self._lock:
            self._stage = self._stage or self._open_stage()
        if isinstance(self._stage, AgentUnavailable):
            raise self._stage
        return self._stage

    def close(self) -> None:
        with self._lock:
            self._stack.close()

    def _open_stage(self) -> ReplayContext | AgentUnavailable:
        agent, replay = self.agent, self.replay
        assert agent
        options = {
            "model_answers": replay.model_answers,
            "skip_judged": replay.skip_judged,
            "max_turns": agent.run.max_turns,
            # A long conversation is cut short, with time left for its last turn and its judge.
            "timeout_seconds": agent.run.timeout_seconds or longest_trial_seconds() * 0.75,
        }
        run_settings = RunSettings(
            agent=agent.agent.model_copy(update={"command": agent.command}),
            run=RunOptions.model_validate(options),
            tools=agent.tools,
        )
        environment = agent.environment_from(os.environ)
        try:
            # Each trial brings its own models and spending.
            opening = open_replay_context(
                run_settings, agent.path, environment, None, Spending(None, None, {})
            )
            stage = self._stack.enter_context(opening)
        except Refusal as refusal:
            return AgentUnavailable(agent.name, refusal)
        return replace(stage, customer="model" if replay.customer == "model" else "recorded")

"""Play one replay's trials on a worker for one time slice.

`_TrialScheduler` runs in the task's own thread. It claims trials, renews their leases and stores their
results. Each `RunningTrial` does its slow steps in a pool thread: grading production, if it is the scene's
first trial, and then playing the scene. The trials share one `ReplayWorkspace`.
"""

import json
import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from evals.budgets.judge_requests import policy_of
from evals.evaluators.vocabulary import values_in_project
from evals.models import ContentPolicy
from evals.scoring.judge import Judge
from portal.traces.values import safe_value
from replayproof.common.refusals import Refusal
from replays.engine.fault_trials.play import run_fault_trial
from replays.engine.scenes.check_results import Result, not_graded
from replays.engine.scenes.folders import IMPORTED
from replays.engine.scenes.scene import Check, Scene
from replays.engine.settings import ReplayOptions, ReplaySettings, default_workers
from replays.engine.spending import Spending
from replays.engine.trial_server.log import Event, Fault, TrialLog
from replays.engine.trials.context import ReplayContext, open_replay_context
from replays.engine.trials.loaded_scenes import LoadedScene, SceneLoader
from replays.engine.trials.result import Cause, FaultOutcome, InjectedFault, TrialResult
from replays.engine.trials.sandbox import check_replayable
from replays.engine.trials.trial import run_trial
from replays.engine.trials.verdict import cause_of, grade_production
from replays.executions.agents import ANNOUNCE_EVERY, RegisteredAgent, announce
from replays.executions.fault_trials import ordinary_events
from replays.executions.model_calls import NEEDED_EVIDENCE, AgentSpending, PortalModels
from replays.executions.records import (
    TRIAL_LEASES,
    claim,
    finish_if_done,
    longest_trial_seconds,
    stop,
    store_trial,
    time_slice_seconds,
)
from replays.models import Replay, ReplayTest, Trial
from replays.suites.versions import bundle_of

logger = logging.getLogger(__name__)


# How soon a worker sees that a replay was cancelled.
POLL_SECONDS = 0.5

_WORKER_LOST = Fault(
    "harness",
    "worker_lost",
    f"A worker stopped during each of {TRIAL_LEASES.most_claims} attempts. "
    "See the worker's log, then replay again.",
)


_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
# A shorter value, such as `unused`, is no secret and may well be a word of the conversation.
_SHORTEST_SECRET = 12


class AgentUnavailable(Refusal):
    """The agent could not start. The cause names its command or folder, so only the worker's log gets it."""

    def __init__(self, name: str, refusal: Refusal) -> None:
        logger.error("The agent %s could not be started. %s", name, refusal.message)
        message = f"The agent {name} could not be started. The worker's log tells its operator why."
        super().__init__(refusal.code, message)


class ReplayWorkspace:
    """The scenes on disk and the agent, which is started on first use, in a trial's thread."""

    def __init__(self, replay: Replay, agent: RegisteredAgent | None) -> None:
        self.replay, self.agent = replay, agent
        self._added = [Check.model_validate(check) for check in replay.checks]
        self._stack, self._lock = ExitStack(), threading.Lock()
        self._known_values: list[Any] = []
        self._scenes_written = False
        self._loader: SceneLoader | None = None
        self._context: ReplayContext | AgentUnavailable | None = None
        self.root = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="replayproof-replay-")))

    @property
    def concurrency(self) -> int:
        if not self.agent:
            return 1
        waits = self.replay.model_answers != "recorded" or bool(self.replay.model)
        return self.agent.run.workers or default_workers(waits_on_a_model=waits)

    def write_scenes(self) -> None:
        if self._scenes_written:
            return
        assert self.replay.suite
        bundle_of(self.replay.suite).write(self.root)
        # An evaluator was written against the project's runs, so its values need not be in the suite too.
        added = [each.call for check in self._added for each in check.scorer().prohibitions()]
        self._known_values = values_in_project(self.replay.project, added)
        self._scenes_written = True

    def load_scene(self, name: str) -> LoadedScene:
        try:
            with self._lock:
                self._loader = self._loader or SceneLoader(self.root, self._known_values)
            loaded = self._loader.read(self.root / IMPORTED / name)
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.message.replace(f"{self.root}{os.sep}", "")) from None
        return replace(loaded, scene=_scene_for_worker(loaded.scene, self._added)) if self.agent else loaded

    def context(self) -> ReplayContext:
        with self._lock:
            self._context = self._context or self._open_context()
        if isinstance(self._context, AgentUnavailable):
            raise self._context
        return self._context

    def close(self) -> None:
        with self._lock:
            self._stack.close()

    def _open_context(self) -> ReplayContext | AgentUnavailable:
        agent, replay = self.agent, self.replay
        assert agent
        options = {
            "model_answers": replay.model_answers,
            "skip_judged": replay.skip_judged,
            "max_turns": agent.run.max_turns,
            "unsealed": agent.run.unsealed,
            # A long conversation is cut short, with time left for its last turn and its judge.
            "timeout_seconds": agent.run.timeout_seconds or longest_trial_seconds() * 0.75,
        }
        settings = ReplaySettings(
            agent=agent.agent.model_copy(update={"command": agent.command}),
            run=ReplayOptions.model_validate(options),
            tools=agent.tools,
            network=agent.network,
        )
        environment = agent.environment_from(os.environ)
        try:
            # Each trial brings its own models and spending.
            opening = open_replay_context(
                settings, agent.path, environment, None, Spending(None, None, {}), agent.hidden
            )
            context = self._stack.enter_context(opening)
        except Refusal as refusal:
            return AgentUnavailable(agent.name, refusal)
        return replace(context, customer="model" if replay.customer == "model" else "recorded")


def _scene_for_worker(scene: Scene, added: Sequence[Check]) -> Scene:
    names = {check.name for check in added}
    changes: dict[str, Any] = {
        "checks": [*(check for check in scene.checks if check.name not in names), *added],
        # A pure tool's real body runs, so only the operator's `tools.pure` may declare one.
        "tools": [
            tool.model_copy(update={"effect": "read"}) if tool.effect == "pure" else tool
            for tool in scene.tools
        ],
    }
    return scene.model_copy(update=changes)


@dataclass(frozen=True, slots=True)
class FinishedTrial:
    result: TrialResult
    events: list[Event]
    output: str = ""


class RunningTrial:
    def __init__(self, workspace: ReplayWorkspace, trial: Trial, policy: ContentPolicy) -> None:
        self.trial, self.log, self.started = trial, TrialLog(), time.monotonic()
        self._workspace, self._name = workspace, trial.test.name
        self._allowed = {*NEEDED_EVIDENCE, *policy.allow}
        self.given_up = False
        self._injected = InjectedFault.model_validate(trial.injected) if trial.injected else None
        # Read here, since `play` runs in a thread that has no use for the database.
        self._ordinary = ordinary_events(trial.test) if trial.injected else []
        prices = workspace.agent.prices if workspace.agent else {}
        self.spending = Spending(None, None, {})
        self.agent_spending = AgentSpending(workspace.replay, self._name, prices, lambda: self.log.ended)
        self.models = (
            PortalModels(workspace.replay, self._name, policy.redact, self.spending)
            if workspace.replay.model
            else None
        )

    def end(self, fault: Fault) -> None:
        if self.models:
            self.models.abandoned = True
        self.log.spoil(fault)

    def give_up(self) -> None:
        """End the trial, and store nothing of it."""
        self.given_up = True
        self.end(Fault("harness", "interrupted", "The trial was cancelled, or another worker took it over."))

    def invalid(self, fault: Fault) -> FinishedTrial:
        result = TrialResult(
            scene=self._name, trial=self.trial.number, valid=False, fault=cause_of(fault), ended="fault"
        )
        if self._injected:
            result.injected = FaultOutcome(
                **dict(self._injected), note=f"The trial is invalid. {fault.message}"
            )
        return FinishedTrial(result, [])

    def grade_production(self) -> list[Result]:
        loaded, withheld = self._gradable_scene()
        judge = None if self._workspace.replay.skip_judged else self.models
        return grade_production(loaded, judge) + withheld

    def play(self) -> FinishedTrial:
        loaded, withheld = self._gradable_scene()
        if not (agent := self._workspace.agent):
            return FinishedTrial(*check_replayable(loaded))
        context = replace(self._workspace.context(), models=self.models, spending=self.agent_spending)
        path = self._workspace.root / f"trial-{self.trial.pk}-{self.trial.attempts}.log"
        try:
            if fault := self._injected:
                result = run_fault_trial(
                    context, loaded, self.trial.number, self.log, path, fault, self._ordinary
                )
            else:
                result = run_trial(context, loaded, self.trial.number, self.log, path)
                result.checks += withheld
        except Refusal as refusal:
            raise AgentUnavailable(agent.name, refusal) from None
        # The encoding is not guessed, since a wrong guess would hide a secret from `_without_secrets`.
        output = path.read_text(errors="replace") if path.exists() else ""
        path.unlink(missing_ok=True)
        return _without_secrets(FinishedTrial(result, list(self.log.events), output), agent.environment)

    def _gradable_scene(self) -> tuple[LoadedScene, list[Result]]:
        """The scene without the judged checks that the content policy forbids, and their ungraded results."""
        loaded, asked, withheld = self._workspace.load_scene(self._name), [], []
        judging = self.models and not self._workspace.replay.skip_judged
        for check in loaded.scene.checks:
            reads = Judge(check.config_json).evidence if judging and check.judge is not None else ()
            if denied := [each for each in reads if each not in self._allowed]:
                reason = f"The content policy does not let {' or '.join(denied)} go to a judge."
                withheld.append(not_graded(check, reason))
            else:
                asked.append(check)
        return replace(loaded, scene=loaded.scene.model_copy(update={"checks": asked})), withheld


def _without_secrets(finished: FinishedTrial, environment: dict[str, str]) -> FinishedTrial:
    """Remove the operator's keys, which an agent's traceback or its provider's error may quote."""
    secrets = [
        json.dumps(value)[1:-1]
        for name, value in environment.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    ]
    if not secrets:
        return finished
    text = json.dumps([finished.result.model_dump(mode="json"), finished.events, finished.output])
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    result, events, output = json.loads(text)
    return FinishedTrial(TrialResult.model_validate(result), events, output)


def work_on(replay: Replay, agent: RegisteredAgent | None) -> None:
    Replay.across_projects.filter(pk=replay.pk).update(last_turn_at=timezone.now())
    with (
        closing(ReplayWorkspace(replay, agent)) as workspace,
        ThreadPoolExecutor(workspace.concurrency) as pool,
    ):
        _TrialScheduler(workspace, pool).run()


class _TrialScheduler:
    def __init__(self, workspace: ReplayWorkspace, pool: ThreadPoolExecutor) -> None:
        self._workspace, self._pool, self._replay = workspace, pool, workspace.replay
        self._row = Replay.across_projects.filter(pk=workspace.replay.pk)
        self._running: dict[Future[Any], RunningTrial] = {}
        self._begun = self._announced = time.monotonic()

    def run(self) -> None:
        try:
            self._start_more()
            while self._running:
                done, _ = wait(self._running, POLL_SECONDS, FIRST_COMPLETED)
                self._keep_leases()
                for future in done:
                    self._collect(future, self._running.pop(future))
                self._start_more()
        finally:
            # Trials remain only after an error or a timeout. They are retried when their leases expire.
            for running in self._running.values():
                running.give_up()

    def _start_more(self) -> None:
        if stopped := self._row.values_list("stopped", flat=True).get():
            # Stop it again, because a dead worker's trials become free only after the first stop.
            stop(self._replay, Cause.model_validate(stopped), running_too=False)
            return
        while (
            len(self._running) < self._workspace.concurrency
            and time.monotonic() - self._begun < time_slice_seconds()
        ):
            if not (trial := claim(self._replay)):
                return
            running = RunningTrial(self._workspace, trial, policy_of(self._replay.project))
            if trial.attempts > 1 and (self._replay.model or self._replay.model_answers != "recorded"):
                # What the lost attempt spent was never added, so the total is unknown.
                self._row.update(cost_usd=None)
            if TRIAL_LEASES.is_exhausted(trial):
                self._store(running, running.invalid(_WORKER_LOST))
                continue
            # This comes after the claim, so that a suite which kills its worker uses up attempts too.
            try:
                self._workspace.write_scenes()
            except Refusal as refusal:
                self._abort(refusal)
                return
            step = running.grade_production if self._ungraded(running).exists() else running.play
            self._running[self._pool.submit(step)] = running

    def _abort(self, refusal: Refusal) -> None:
        cause = Cause(party="harness", code=refusal.code, message=refusal.message)
        stop(self._replay, cause, running_too=True)

    def _keep_leases(self) -> None:
        ours = TRIAL_LEASES.renew([running.trial for running in self._running.values()])
        now = time.monotonic()
        for running in self._running.values():
            if running.trial.pk not in ours:
                running.give_up()
            elif now - running.started > (longest := longest_trial_seconds()):
                advice = "Lower the agent's run.max_turns, or raise REPLAYPROOF_TASK_SECONDS."
                running.end(
                    Fault("harness", "trial_too_long", f"The trial took over {longest:g} s. {advice}")
                )
        # A lone worker runs no sweep while it plays trials, so it announces its agents from here.
        if now - self._announced > ANNOUNCE_EVERY.total_seconds():
            self._announced = now
            announce()

    def _collect(self, future: Future[Any], running: RunningTrial) -> None:
        if running.given_up:
            self._count_spending(running)
            return
        try:
            outcome = future.result()
        except AgentUnavailable as refusal:
            self._count_spending(running)
            self._abort(refusal)
            return
        except Refusal as refusal:
            outcome = running.invalid(Fault("harness", refusal.code, refusal.message))
        except Exception as error:
            logger.exception("Replay %s: trial row %s failed.", self._replay.replay_id, running.trial.pk)
            outcome = running.invalid(Fault.of_harness(error))
        if stopped := running.agent_spending.stopped or (running.models and running.models.stopped):
            stop(self._replay, cause_of(stopped), running_too=False)
        if isinstance(outcome, FinishedTrial):
            self._store(running, outcome)
        else:
            self._store_production(running, outcome)

    def _ungraded(self, running: RunningTrial) -> QuerySet[ReplayTest]:
        return ReplayTest.across_projects.filter(pk=running.trial.test_id, production__isnull=True)

    def _store_production(self, running: RunningTrial, production: list[Result]) -> None:
        self._ungraded(running).update(production=safe_value(production))
        if self._row.filter(stopped__isnull=True).exists():
            self._running[self._pool.submit(running.play)] = running
            return
        self._count_spending(running)
        Trial.across_projects.filter(pk=running.trial.pk, finished_at=None).update(finished_at=timezone.now())
        finish_if_done(self._replay)

    def _store(self, running: RunningTrial, finished: FinishedTrial) -> None:
        self._count_spending(running)
        with transaction.atomic():
            try:
                store_trial(running.trial, finished.result, finished.events, finished.output)
            except Refusal as refusal:
                too_large = running.invalid(Fault("harness", refusal.code, refusal.message))
                store_trial(running.trial, too_large.result, [], finished.output)
            # If production could not be graded, the scene's other trials must not wait for it.
            self._ungraded(running).update(production=[])
        finish_if_done(self._replay)

    def _count_spending(self, running: RunningTrial) -> None:
        for spending in (running.spending, running.agent_spending):
            if calls := spending.calls:
                cost = None if spending.cost_usd is None else F("cost_usd") + spending.cost_usd
                self._row.update(model_calls=F("model_calls") + calls, cost_usd=cost)

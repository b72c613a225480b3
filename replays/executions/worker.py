"""A stored scene as the portal plays it: trusted with less than a local one, and with evaluators added."""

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
from replays.engine.scenes.check_results import Result, not_graded
from replays.engine.scenes.folders import IMPORTED
from replays.engine.scenes.scene import Check, Scene
from replays.engine.settings import ReplayOptions, ReplaySettings, default_workers
from replays.engine.spending import Spending
from replays.engine.trial_server.log import Event, Fault, TrialLog
from replays.engine.trials.context import ReplayContext, open_replay_context
from replays.engine.trials.loaded_scene import LoadedScene, SceneLoader
from replays.engine.trials.result import Cause, TrialResult
from replays.engine.trials.sandbox import check_replayable
from replays.engine.trials.trial import run_trial
from replays.engine.trials.verdict import cause_of, grade_production
from replays.executions.agents import ANNOUNCE_EVERY, RegisteredAgent, announce
from replays.executions.leases import (
    TRIAL_LEASES,
    claim,
    longest_trial_seconds,
    stop,
    time_slice_seconds,
)
from replays.executions.model_calls import NEEDED_EVIDENCE, PortalModels
from replays.executions.records import finish_if_done, store_trial
from replays.models import Replay, ReplayTest, Trial
from replays.suites.versions import write_suite


def _scene_for_worker(scene: Scene, added: Sequence[Check]) -> Scene:
    names = {check.name for check in added}
    changes: dict[str, Any] = {
        "checks": [*(check for check in scene.checks if check.name not in names), *added],
        # A pure tool's real body runs, which only the operator's `tools.pure` may allow.
        "tools": [
            tool.model_copy(update={"effect": "read"}) if tool.effect == "pure" else tool
            for tool in scene.tools
        ],
    }
    return scene.model_copy(update=changes)


# MERGED: What one replay's trials share on a worker: its scenes on disk, and its agent, started once.


logger = logging.getLogger(__name__)


class AgentUnavailable(Refusal):
    """Its cause names the command or its folder, and so goes only to the worker's log."""

    def __init__(self, name: str, refusal: Refusal) -> None:
        logger.error("The agent %s could not be started. %s", name, refusal.message)
        message = f"The agent {name} could not be started. The worker's log tells its operator why."
        super().__init__(refusal.code, message)


class ReplayWorkspace:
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
        added = [each.call for check in self._added for each in check.scorer().prohibitions()]
        self._known_values = values_in_project(self.replay.project, added)

    def case(self, name: str) -> LoadedScene:
        try:
            with self._lock:
                self._cases = self._cases or SceneLoader(self.root, self._known_values)
            case = self._cases.read(self.root / IMPORTED / name)
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.message.replace(f"{self.root}{os.sep}", "")) from None
        return replace(case, scene=_scene_for_worker(case.scene, self._added)) if self.agent else case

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
        run_settings = ReplaySettings(
            agent=agent.agent.model_copy(update={"command": agent.command}),
            run=ReplayOptions.model_validate(options),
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


# MERGED: One trial on a worker. Its two slow steps run in a thread, and the task stores what they return.


_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
# A shorter value, such as `unused`, is no secret and may well be a word of the conversation.
_SHORTEST_SECRET = 12


@dataclass(frozen=True, slots=True)
class FinishedTrial:
    result: TrialResult
    events: list[Event]
    output: str = ""


class RunningTrial:
    def __init__(self, bench: ReplayWorkspace, trial: Trial, policy: ContentPolicy) -> None:
        self.trial, self.log, self.started = trial, TrialLog(), time.monotonic()
        self._bench, self._name, self._allowed = bench, trial.test.name, {*NEEDED_EVIDENCE, *policy.allow}
        self.given_up = False
        self.spending = Spending(None, None, bench.agent.prices if bench.agent else {})
        self.models = (
            PortalModels(bench.replay, self._name, policy.redact, self.spending)
            if bench.replay.model
            else None
        )

    def end(self, fault: Fault) -> None:
        if self.models:
            self.models.abandoned = True
        self.log.spoil(fault)

    def give_up(self) -> None:
        """Whatever it still comes to is not stored."""
        self.given_up = True
        self.end(Fault("harness", "interrupted", "The trial was cancelled, or another worker took it over."))

    def invalid(self, fault: Fault) -> FinishedTrial:
        result = TrialResult(
            scene=self._name, trial=self.trial.number, valid=False, fault=cause_of(fault), ended="fault"
        )
        return FinishedTrial(result, [])

    def grade_production(self) -> list[Result]:
        case, withheld = self._case()
        return grade_production(case, None if self._bench.replay.skip_judged else self.models) + withheld

    def play(self) -> FinishedTrial:
        case, withheld = self._case()
        if not (agent := self._bench.agent):
            return FinishedTrial(*check_replayable(case))
        stage = replace(self._bench.stage(), models=self.models, spending=self.spending)
        path = self._bench.root / f"trial-{self.trial.pk}-{self.trial.attempts}.log"
        try:
            result = run_trial(stage, case, self.trial.number, self.log, path)
        except Refusal as refusal:
            raise AgentUnavailable(agent.name, refusal) from None
        result.checks += withheld
        output = path.read_text(errors="replace") if path.exists() else ""
        path.unlink(missing_ok=True)
        return _without_secrets(FinishedTrial(result, list(self.log.events), output), agent.environment)

    def _case(self) -> tuple[LoadedScene, list[Result]]:
        """Without the judged checks that read more than the policy lets leave, which are not graded."""
        case, asked, withheld = self._bench.case(self._name), [], []
        judging = self.models and not self._bench.replay.skip_judged
        for check in case.scene.checks:
            reads = Judge(check.config_json).evidence if judging and check.judge is not None else ()
            if denied := [each for each in reads if each not in self._allowed]:
                reason = f"The content policy does not let {' or '.join(denied)} go to a judge."
                withheld.append(not_graded(check, reason))
            else:
                asked.append(check)
        return replace(case, scene=case.scene.model_copy(update={"checks": asked})), withheld


def _without_secrets(played: FinishedTrial, environment: dict[str, str]) -> FinishedTrial:
    """An agent's traceback, or its provider's error, may quote the key that the operator gave it."""
    secrets = [
        json.dumps(value)[1:-1]
        for name, value in environment.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    ]
    if not secrets:
        return played
    text = json.dumps([played.result.model_dump(mode="json"), played.events, played.output])
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    result, events, output = json.loads(text)
    return FinishedTrial(TrialResult.model_validate(result), events, output)


# MERGED: One task's work on one replay. Trials run in threads, while this one holds their leases and stores them.


# How soon a worker sees that a replay was cancelled.
POLL_SECONDS = 0.5

_WORKER_LOST = Fault(
    "harness",
    "worker_lost",
    f"A worker stopped during each of {TRIAL_LEASES.most_claims} attempts. "
    "See the worker's log, then replay again.",
)


def work_on(replay: Replay, agent: RegisteredAgent | None) -> None:
    Replay.across_projects.filter(pk=replay.pk).update(last_turn_at=timezone.now())
    with closing(ReplayWorkspace(replay, agent)) as bench, ThreadPoolExecutor(bench.width) as pool:
        _TrialScheduler(bench, pool).run()


class _TrialScheduler:
    def __init__(self, bench: ReplayWorkspace, pool: ThreadPoolExecutor) -> None:
        self._bench, self._pool, self._replay = bench, pool, bench.replay
        self._row = Replay.across_projects.filter(pk=bench.replay.pk)
        self._running: dict[Future[Any], RunningTrial] = {}
        self._begun = self._announced = time.monotonic()
        self._laid_out = False

    def run(self) -> None:
        try:
            self._begin_more()
            while self._running:
                done, _ = wait(self._running, POLL_SECONDS, FIRST_COMPLETED)
                self._keep_leases()
                for future in done:
                    self._take(future, self._running.pop(future))
                self._begin_more()
        finally:
            # After an error or the task's timeout. Their leases run out, and they are tried again.
            for play in self._running.values():
                play.give_up()

    def _begin_more(self) -> None:
        if stopped := self._row.values_list("stopped", flat=True).get():
            # A dead worker's trials come free only later.
            stop(self._replay, Cause.model_validate(stopped), running_too=False)
            return
        while (
            len(self._running) < self._bench.width and time.monotonic() - self._begun < time_slice_seconds()
        ):
            if not (trial := claim(self._replay)):
                return
            play = RunningTrial(self._bench, trial, policy_of(self._replay.project))
            if trial.attempts > 1 and (self._replay.model or self._replay.model_answers != "recorded"):
                # What the lost attempt spent was never added.
                self._row.update(cost_usd=None)
            if TRIAL_LEASES.is_exhausted(trial):
                self._store(play, play.invalid(_WORKER_LOST))
                continue
            # After a claim, so that a suite which kills its worker uses up attempts too.
            if not self._lay_out():
                return
            step = play.grade_production if self._ungraded(play).exists() else play.play
            self._running[self._pool.submit(step)] = play

    def _lay_out(self) -> bool:
        try:
            if not self._laid_out:
                self._bench.lay_out()
        except Refusal as refusal:
            self._abort(refusal)
            return False
        self._laid_out = True
        return True

    def _abort(self, refusal: Refusal | Refusal) -> None:
        cause = Cause(party="harness", code=refusal.code, message=refusal.message)
        stop(self._replay, cause, running_too=True)

    def _keep_leases(self) -> None:
        ours, now = TRIAL_LEASES.renew([play.trial for play in self._running.values()]), time.monotonic()
        for play in self._running.values():
            if play.trial.pk not in ours:
                play.give_up()
            elif now - play.started > (longest := longest_trial_seconds()):
                advice = "Lower the agent's run.max_turns, or raise REPLAYPROOF_TASK_SECONDS."
                play.end(Fault("harness", "trial_too_long", f"The trial took over {longest:g} s. {advice}"))
        # A lone worker runs no sweep meanwhile.
        if now - self._announced > ANNOUNCE_EVERY.total_seconds():
            self._announced = now
            announce()

    def _take(self, future: Future[Any], play: RunningTrial) -> None:
        if play.given_up:
            self._count_spending(play)
            return
        try:
            outcome = future.result()
        except AgentUnavailable as refusal:
            self._count_spending(play)
            self._abort(refusal)
            return
        except Refusal as refusal:
            outcome = play.invalid(Fault("harness", refusal.code, refusal.message))
        except Exception as error:
            logger.exception("Replay %s: trial row %s failed.", self._replay.replay_id, play.trial.pk)
            outcome = play.invalid(Fault.of_harness(error))
        if play.models and play.models.stopped:
            stop(self._replay, cause_of(play.models.stopped), running_too=False)
        if isinstance(outcome, FinishedTrial):
            self._store(play, outcome)
        else:
            self._graded(play, outcome)

    def _ungraded(self, play: RunningTrial) -> QuerySet[ReplayTest]:
        return ReplayTest.across_projects.filter(pk=play.trial.test_id, production__isnull=True)

    def _graded(self, play: RunningTrial, production: list[Result]) -> None:
        self._ungraded(play).update(production=safe_value(production))
        if self._row.filter(stopped__isnull=True).exists():
            self._running[self._pool.submit(play.play)] = play
            return
        self._count_spending(play)
        Trial.across_projects.filter(pk=play.trial.pk, finished_at=None).update(finished_at=timezone.now())
        finish_if_done(self._replay)

    def _store(self, play: RunningTrial, played: FinishedTrial) -> None:
        self._count_spending(play)
        with transaction.atomic():
            try:
                store_trial(play.trial, played.result, played.events, played.output)
            except Refusal as refusal:
                too_large = play.invalid(Fault("harness", refusal.code, refusal.message))
                store_trial(play.trial, too_large.result, [], played.output)
            # If production could not be graded, the test's other trials must not wait for it.
            self._ungraded(play).update(production=[])
        finish_if_done(self._replay)

    def _count_spending(self, play: RunningTrial) -> None:
        if calls := play.spending.calls:
            cost = play.spending.cost_usd
            self._row.update(
                model_calls=F("model_calls") + calls, cost_usd=None if cost is None else F("cost_usd") + cost
            )

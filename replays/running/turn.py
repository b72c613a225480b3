"""One task's work on one replay. Trials run in threads, while this one holds their leases and stores them."""

import logging
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from evals.budgets.judge_requests import policy_of
from portal.traces.values import safe_value
from replayproof.common.refusals import Refusal
from replays.engine.scenes.grading import Result
from replays.engine.trials.result import Cause
from replays.engine.trials.verdict import cause_of
from replays.engine.world.log import Fault
from replays.models import Replay, ReplayTest, Trial
from replays.running.agents import RegisteredAgent
from replays.running.announcing import EVERY, announce
from replays.running.bench import AgentUnavailable, Bench
from replays.running.leases import MOST_ATTEMPTS, claim, renew, stop
from replays.running.pace import longest_trial_seconds, turn_seconds
from replays.running.playing import Play, Played
from replays.storing import finish_if_done, store_trial

logger = logging.getLogger(__name__)

# How soon a worker sees that a replay was cancelled.
LOOK_SECONDS = 0.5

_WORKER_LOST = Fault(
    "harness",
    "worker_lost",
    f"A worker stopped during each of {MOST_ATTEMPTS} attempts. See the worker's log, then replay again.",
)


def take_turn(replay: Replay, agent: RegisteredAgent | None) -> None:
    Replay.across_projects.filter(pk=replay.pk).update(last_turn_at=timezone.now())
    with closing(Bench(replay, agent)) as bench, ThreadPoolExecutor(bench.width) as pool:
        _Turn(bench, pool).run()


class _Turn:
    def __init__(self, bench: Bench, pool: ThreadPoolExecutor) -> None:
        self._bench, self._pool, self._replay = bench, pool, bench.replay
        self._row = Replay.across_projects.filter(pk=bench.replay.pk)
        self._running: dict[Future[Any], Play] = {}
        self._begun = self._announced = time.monotonic()
        self._laid_out = False

    def run(self) -> None:
        try:
            self._begin_more()
            while self._running:
                done, _ = wait(self._running, LOOK_SECONDS, FIRST_COMPLETED)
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
        while len(self._running) < self._bench.width and time.monotonic() - self._begun < turn_seconds():
            if not (trial := claim(self._replay)):
                return
            play = Play(self._bench, trial, policy_of(self._replay.project))
            if trial.attempts > 1 and (self._replay.model or self._replay.model_answers != "recorded"):
                # What the lost attempt spent was never added.
                self._row.update(cost_usd=None)
            if trial.attempts > MOST_ATTEMPTS:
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
        ours, now = renew([play.trial for play in self._running.values()]), time.monotonic()
        for play in self._running.values():
            if play.trial.pk not in ours:
                play.give_up()
            elif now - play.started > (longest := longest_trial_seconds()):
                advice = "Lower the agent's run.max_turns, or raise REPLAYPROOF_TASK_SECONDS."
                play.end(Fault("harness", "trial_too_long", f"The trial took over {longest:g} s. {advice}"))
        # A lone worker runs no sweep meanwhile.
        if now - self._announced > EVERY.total_seconds():
            self._announced = now
            announce()

    def _take(self, future: Future[Any], play: Play) -> None:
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
        if isinstance(outcome, Played):
            self._store(play, outcome)
        else:
            self._graded(play, outcome)

    def _ungraded(self, play: Play) -> QuerySet[ReplayTest]:
        return ReplayTest.across_projects.filter(pk=play.trial.test_id, production__isnull=True)

    def _graded(self, play: Play, production: list[Result]) -> None:
        self._ungraded(play).update(production=safe_value(production))
        if self._row.filter(stopped__isnull=True).exists():
            self._running[self._pool.submit(play.play)] = play
            return
        self._count_spending(play)
        Trial.across_projects.filter(pk=play.trial.pk, finished_at=None).update(finished_at=timezone.now())
        finish_if_done(self._replay)

    def _store(self, play: Play, played: Played) -> None:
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

    def _count_spending(self, play: Play) -> None:
        if calls := play.spending.calls:
            cost = play.spending.cost_usd
            self._row.update(
                model_calls=F("model_calls") + calls, cost_usd=None if cost is None else F("cost_usd") + cost
            )

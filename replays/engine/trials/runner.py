"""Plays a replay's trials in parallel, and keeps those that finish whatever happens to the rest."""

import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from replays.engine.fault_trials.plan import MOST_ORDINARY_TRIALS, plan_faults
from replays.engine.fault_trials.play import run_fault_trial
from replays.engine.files import write_text
from replays.engine.scenes.check_results import results_text
from replays.engine.scenes.folders import RESULTS
from replays.engine.settings import default_workers
from replays.engine.trial_server.log import Event, Fault, TrialLog
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.loaded_scenes import LoadedScene
from replays.engine.trials.replay_folder import ReplayFolder
from replays.engine.trials.result import InjectedFault, ReplayRecord, SceneResult
from replays.engine.trials.trial import run_trial
from replays.engine.trials.verdict import cause_of, grade_production

INTERRUPTED = Fault(
    "harness", "interrupted", "The replay was interrupted. The trials that had finished are kept."
)


class ReplayRunner:
    def __init__(
        self, context: ReplayContext, scenes: Sequence[LoadedScene], folder: ReplayFolder, left_out: int = 0
    ) -> None:
        self._left_out = left_out
        self._context, self._scenes, self._folder = context, scenes, folder
        self._results = {
            loaded.name: SceneResult(name=loaded.name, planned=context.settings.run.trials)
            for loaded in scenes
        }
        self._running: set[TrialLog] = set()
        self._stopped: Fault | None = None
        self._lock = threading.RLock()
        self._planned = self._finished = 0

    def run(self, more: Callable[[SceneResult], int], show: Callable[[int, int], None]) -> ReplayRecord:
        """Plays every scene. `more` returns how many further trials a scene gets after each round."""
        self._folder.create()
        options = self._context.settings.run
        workers = options.workers or default_workers(waits_on_a_model=options.model_answers != "recorded")
        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(self._grade_production, self._scenes))
                counts = dict.fromkeys(self._results, options.trials)
                while any(counts.values()) and not self._stopped:
                    self._round(pool, counts, show)
                    counts = {name: more(scene) for name, scene in self._results.items()}
                if options.faults and not self._stopped:
                    self._fault_round(pool, show)
            except BaseException:
                self.interrupt()
                raise
        spending = self._context.spending
        record = ReplayRecord(
            run_id=self._folder.run_id,
            started_at=self._folder.started_at.isoformat(timespec="seconds"),
            agent=self._context.settings.agent.command or "",
            model_answers=options.model_answers,
            customer=self._context.customer,
            scenes=list(self._results.values()),
            scenes_left_out=self._left_out,
            stopped=cause_of(self._stopped) if self._stopped else None,
            model_calls=spending.calls,
            cost_usd=spending.cost_usd,
            max_fault_trials=options.max_fault_trials if options.faults else None,
        )
        self._folder.save(record)
        return record

    def interrupt(self) -> None:
        """Ends the running trials and starts no more. It is safe to call from a signal handler."""
        with self._lock:
            self._stopped = self._stopped or INTERRUPTED
            for log in self._running:
                log.spoil(INTERRUPTED)

    def _grade_production(self, loaded: LoadedScene) -> None:
        unasked = self._stopped or self._context.settings.run.skip_judged
        results = grade_production(loaded, None if unasked else self._context.models)
        write_text(loaded.folder / RESULTS, results_text(results))
        self._results[loaded.name].production = results

    def _round(
        self, pool: ThreadPoolExecutor, counts: dict[str, int], show: Callable[[int, int], None]
    ) -> None:
        firsts = {name: len(scene.trials) + 1 for name, scene in self._results.items()}
        for name, scene in self._results.items():
            scene.planned = len(scene.trials) + counts[name]
        # All first trials come before any second one, so that a stopped replay covers the most scenes.
        pending: set[Future[Any]] = {
            pool.submit(self._trial, loaded, firsts[loaded.name] + offset)
            for offset in range(max(counts.values()))
            for loaded in self._scenes
            if offset < counts[loaded.name]
        }
        self._wait_for(pending, show)

    def _fault_round(self, pool: ThreadPoolExecutor, show: Callable[[int, int], None]) -> None:
        planned = []
        for loaded in self._scenes:
            scene = self._results[loaded.name]
            if ordinary := self._ordinary_events(scene):
                faults = plan_faults(ordinary)
                scene.faults_planned = len(faults)
                within_limit = faults[: self._context.settings.run.max_fault_trials]
                planned += [(loaded, number, fault) for number, fault in enumerate(within_limit, 1)]
        planned.sort(key=lambda each: each[1])
        self._wait_for({pool.submit(self._trial, *each) for each in planned}, show)

    def _ordinary_events(self, scene: SceneResult) -> list[list[Event]]:
        worked = [trial.trial for trial in scene.trials if trial.worked][:MOST_ORDINARY_TRIALS]
        return [self._folder.events(scene.name, number) for number in worked]

    def _wait_for(self, pending: set[Future[Any]], show: Callable[[int, int], None]) -> None:
        self._planned += len(pending)
        while pending:
            show(self._finished, self._planned)
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            self._finished += len([future.result() for future in done])
        for scene in self._results.values():
            scene.trials.sort(key=lambda trial: trial.trial)
            scene.fault_trials.sort(key=lambda trial: trial.trial)

    def _trial(self, loaded: LoadedScene, number: int, fault: InjectedFault | None = None) -> None:
        log, scene = TrialLog(), self._results[loaded.name]
        with self._lock:
            self._stopped = self._stopped or self._context.spending.stopped
            if self._stopped:
                return
            self._running.add(log)
        try:
            output = self._folder.agent_output(loaded.name, number, bool(fault))
            if fault:
                ordinary = self._ordinary_events(scene)
                result = run_fault_trial(self._context, loaded, number, log, output, fault, ordinary)
            else:
                result = run_trial(self._context, loaded, number, log, output)
        finally:
            with self._lock:
                self._running.discard(log)
                self._stopped = self._stopped or self._context.spending.stopped
        if log.fault is INTERRUPTED:
            shutil.rmtree(output.parent)
            return
        self._folder.save_trial(result, log.events)
        (scene.fault_trials if fault else scene.trials).append(result)

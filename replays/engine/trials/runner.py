"""Runs many trials at once, and keeps those that finish whatever happens to the rest."""

import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from replays.engine.files import write_text
from replays.engine.scenes.check_results import results_text
from replays.engine.scenes.folders import RESULTS
from replays.engine.settings import default_workers
from replays.engine.trial_server.log import Fault, TrialLog
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.loaded_scene import LoadedScene
from replays.engine.trials.replay_folder import ReplayFolder
from replays.engine.trials.result import ReplayRecord, SceneResult
from replays.engine.trials.trial import run_trial
from replays.engine.trials.verdict import cause_of, grade_production

INTERRUPTED = Fault(
    "harness", "interrupted", "The run was interrupted. The trials that had finished are kept."
)


class ReplayRunner:
    def __init__(
        self, stage: ReplayContext, cases: Sequence[LoadedScene], folder: ReplayFolder, left_out: int = 0
    ) -> None:
        self._left_out = left_out
        self._stage, self._cases, self._folder = stage, cases, folder
        self._scenes = {
            case.name: SceneResult(name=case.name, planned=stage.settings.run.trials) for case in cases
        }
        self._running: set[TrialLog] = set()
        self._stopped: Fault | None = None
        self._lock = threading.RLock()
        self._planned = self._finished = 0

    def run(self, more: Callable[[SceneResult], int], show: Callable[[int, int], None]) -> ReplayRecord:
        """`more` says how many further trials a scene gets once its present ones have finished."""
        self._folder.create()
        options = self._stage.settings.run
        workers = options.workers or default_workers(waits_on_a_model=options.model_answers != "recorded")
        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(self._grade_production, self._cases))
                counts = dict.fromkeys(self._scenes, options.trials)
                while any(counts.values()) and not self._stopped:
                    self._round(pool, counts, show)
                    counts = {name: more(scene) for name, scene in self._scenes.items()}
            except BaseException:
                self.interrupt()
                raise
        spending = self._stage.spending
        record = ReplayRecord(
            run_id=self._folder.run_id,
            started_at=self._folder.started_at.isoformat(timespec="seconds"),
            agent=self._stage.settings.agent.command or "",
            model_answers=options.model_answers,
            customer=self._stage.customer,
            scenes=list(self._scenes.values()),
            scenes_left_out=self._left_out,
            stopped=cause_of(self._stopped) if self._stopped else None,
            model_calls=spending.calls,
            cost_usd=spending.cost_usd,
        )
        self._folder.save(record)
        return record

    def interrupt(self) -> None:
        """Safe in a signal handler."""
        with self._lock:
            self._stopped = self._stopped or INTERRUPTED
            for log in self._running:
                log.spoil(INTERRUPTED)

    def _grade_production(self, case: LoadedScene) -> None:
        unasked = self._stopped or self._stage.settings.run.skip_judged
        results = grade_production(case, None if unasked else self._stage.models)
        write_text(case.folder / RESULTS, results_text(results))
        self._scenes[case.name].production = results

    def _round(
        self, pool: ThreadPoolExecutor, counts: dict[str, int], show: Callable[[int, int], None]
    ) -> None:
        firsts = {name: len(scene.trials) + 1 for name, scene in self._scenes.items()}
        for name, scene in self._scenes.items():
            scene.planned = len(scene.trials) + counts[name]
        # Every scene's first trial comes before any second one, so that a stopped run has seen the most.
        pending: set[Future[Any]] = {
            pool.submit(self._trial, case, firsts[case.name] + offset)
            for offset in range(max(counts.values()))
            for case in self._cases
            if offset < counts[case.name]
        }
        self._planned += len(pending)
        while pending:
            show(self._finished, self._planned)
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            self._finished += len([future.result() for future in done])
        for scene in self._scenes.values():
            scene.trials.sort(key=lambda trial: trial.trial)

    def _trial(self, case: LoadedScene, number: int) -> None:
        log = TrialLog()
        with self._lock:
            self._stopped = self._stopped or self._stage.spending.stopped
            if self._stopped:
                return
            self._running.add(log)
        try:
            result = run_trial(self._stage, case, number, log, self._folder.agent_output(case.name, number))
        finally:
            with self._lock:
                self._running.discard(log)
                self._stopped = self._stopped or self._stage.spending.stopped
        if log.fault is INTERRUPTED:
            shutil.rmtree(self._folder.trial(case.name, number))
            return
        self._folder.save_trial(result, log.events)
        self._scenes[case.name].trials.append(result)

"""Save and read the baseline, which holds for each scene the trials that later replays are compared with."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine.files import json_document, read_document, write_text, writing
from replays.engine.scenes.folders import IMPORTED, scene_folders, scene_name
from replays.engine.trials.replay_folder import scene_trace_ids
from replays.engine.trials.result import Baseline, ReplayRecord, SceneResult, TrialResult

BASELINE = Path(".replayproof/baseline.json")
HOW_TO_SAVE = "`replayproof run --save-baseline`"

# What makes a trial worth comparing with, best first. The second also accepts a trial that was cut short.
_SOUND: tuple[Callable[[TrialResult], bool], ...] = (
    lambda trial: trial.conduct.ran_to_its_end,
    lambda trial: trial.worked,
)


@dataclass(slots=True)
class BaselineUpdate:
    """The names of scenes, by what became of their baseline."""

    saved: list[str] = field(default_factory=list)
    # These were replayed, but their trials were too broken or too little graded to save.
    not_saved: list[str] = field(default_factory=list)
    # These were left as they were, whether or not they were replayed.
    kept: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    damaged_copy: str | None = None


def save_baseline(root: Path, record: ReplayRecord, scenes: Collection[str] | None = None) -> BaselineUpdate:
    path, done = root / BASELINE, BaselineUpdate()
    with _locked(path.parent):
        old = _readable(root)
        by_name = {scene.name: scene for scene in old.scenes} if old else {}
        for scene in record.scenes:
            if not record.stopped and _may_replace(scene, by_name.get(scene.name)):
                # Nothing compares fault trials, so a baseline keeps none.
                by_name[scene.name] = scene.model_copy(update={"fault_trials": [], "faults_planned": None})
                done.saved.append(scene.name)
            else:
                done.not_saved.append(scene.name)
        others = [name for name in by_name if name not in done.saved]
        if done.saved and scenes is not None:
            done.removed = [name for name in others if name not in scenes]
        done.kept = [name for name in others if name not in done.removed]
        if not done.saved:
            return done
        if not old and path.exists():
            done.damaged_copy = str(path.with_name(f"baseline-damaged-{record.run_id}.json"))
            with writing(path):
                path.rename(done.damaged_copy)
        traces = (old.traces if old else {}) | {
            name: ids[0] for name in by_name if (ids := scene_trace_ids(root / IMPORTED / name))
        }
        merged = {
            "max_fault_trials": None,
            "traces": {name: trace for name, trace in traces.items() if name not in done.removed},
            "scenes": [scene for name, scene in by_name.items() if name not in done.removed],
            "earlier": {name: old.origin_of(name) for name in done.kept} if old else {},
        }
        write_text(path, json_document(Baseline(**dict(record) | merged).model_dump()))
    return done


def _may_replace(new: SceneResult, old: SceneResult | None) -> bool:
    """A broken replay must not ruin a baseline."""
    if old and _grades_less(new, old):
        return False
    for is_sound in _SOUND:
        if old and (had := sum(map(is_sound, old.trials))):
            has, planned = sum(map(is_sound, new.trials)), len(new.trials) + new.missing
            # One provider error in 20 trials must not stand in the way of a larger baseline.
            return 2 * has > planned and has >= min(had, planned)
    return any(trial.valid for trial in new.trials)


def _grades_less(new: SceneResult, old: SceneResult) -> bool:
    """Whether a check is graded less often than before. A removed check is no loss if there is a verdict."""
    had, has = (
        Counter(c["name"] for trial in trials for c in trial.checks if c.get("passed") is not None)
        for trials in (filter(_SOUND[0], old.trials), new.trials)
    )
    present = {check["name"] for trial in new.trials for check in trial.checks}
    wanted = had.keys() & present if any(trial.passed is not None for trial in new.trials) else had
    return any(has[name] < min(had[name], len(new.trials)) for name in wanted)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Replays of different scenes may end together, and each must see what the other saved."""
    import fcntl  # Not on Windows, where a replay is refused before this.

    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems cannot lock a folder.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def refuse_replacing_newer(root: Path) -> None:
    """Refuse a baseline of a newer format, which a teammate who has upgraded may have committed."""
    _readable(root)


def _readable(root: Path) -> Baseline | None:
    try:
        return read_baseline(root)
    except Refusal as refusal:
        if refusal.code == "version_too_new":
            raise
        return None


def read_baseline(root: Path) -> Baseline:
    path = root / BASELINE
    if not path.exists():
        raise Refusal("baseline_missing", f"There is no baseline at {path}. Save one with {HOW_TO_SAVE}.")
    try:
        return _renamed(root, _checked(Baseline.model_validate(read_document(path))))
    except Refusal as refusal:
        if refusal.code != "file_damaged":
            raise
    except ValueError:
        pass
    message = (
        f"{path}: is not a baseline as Replayproof saved it. Restore it, or save another with {HOW_TO_SAVE}."
    )
    raise Refusal("baseline_damaged", message)


def _renamed(root: Path, baseline: Baseline) -> Baseline:
    """Follow renamed folders: a scene whose folder is gone takes the name of the new one with its trace."""
    by_name, folders = {scene.name for scene in baseline.scenes}, {each.name for each in scene_folders(root)}
    gone, names = sorted(by_name - folders), {}
    new = {name: scene_trace_ids(root / IMPORTED / name) for name in folders - by_name} if gone else {}

    def is_of(old_name: str, trace: str) -> bool:
        if old_name in baseline.traces:
            return baseline.traces[old_name] == trace
        # The first release saved no traces, but an imported name ends in a digest of one.
        return old_name.rpartition("-")[2] == scene_name("", trace, ()).rpartition("-")[2]

    for old_name in gone:
        found = [name for name, traces in new.items() if any(is_of(old_name, trace) for trace in traces)]
        if len(found) == 1:
            names[old_name] = found[0]
            del new[found[0]]
    for scene in baseline.scenes:
        if scene.name in names:
            scene.name = names[scene.name]
            for trial in scene.trials:
                trial.scene = scene.name
    baseline.earlier = {
        names.get(old_name, old_name): origin for old_name, origin in baseline.earlier.items()
    }
    baseline.traces = {names.get(old_name, old_name): trace for old_name, trace in baseline.traces.items()}
    return baseline


def _checked(record: Baseline) -> Baseline:
    """Validate the check results, which pydantic does not look into because they are plain dictionaries."""
    for result in (result for scene in record.scenes for trial in scene.trials for result in trial.checks):
        if not (isinstance(result.get("name"), str) and isinstance(result.get("passed"), bool | None)):
            raise ValueError("A check's result needs a name, and a verdict or null.")
    return record

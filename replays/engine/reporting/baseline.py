"""The run that later runs are compared with."""

from pathlib import Path

from replays.engine.errors import Refused
from replays.engine.stored import document, read_document, write_text
from replays.engine.trials.result import RunRecord

BASELINE = Path(".replayproof/baseline.json")
HOW_TO_SAVE = "`replayproof run --save-baseline`"


def save_baseline(root: Path, record: RunRecord) -> Path:
    path = root / BASELINE
    write_text(path, document(record.model_dump()))
    return path


def refuse_replacing_newer(root: Path) -> None:
    """A baseline may be committed, and shared with people who have upgraded."""
    try:
        read_baseline(root)
    except Refused as refusal:
        if refusal.code == "version_too_new":
            raise


def read_baseline(root: Path) -> RunRecord:
    path = root / BASELINE
    if not path.exists():
        raise Refused("baseline_missing", f"There is no baseline at {path}. Save one with {HOW_TO_SAVE}.")
    try:
        return _checked(RunRecord.model_validate(read_document(path)))
    except Refused as refusal:
        if refusal.code != "file_damaged":
            raise
    except ValueError:
        pass
    message = (
        f"{path}: is not a baseline as Replayproof saved it. Restore it, or save another with {HOW_TO_SAVE}."
    )
    raise Refused("baseline_damaged", message)


def _checked(record: RunRecord) -> RunRecord:
    """Check results are plain objects, so the model does not look inside them."""
    for result in (result for scene in record.scenes for trial in scene.trials for result in trial.checks):
        if not (isinstance(result.get("name"), str) and isinstance(result.get("passed"), bool | None)):
            raise ValueError("A check's result needs a name, and a verdict or null.")
    return record

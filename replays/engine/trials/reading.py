"""A finished run's folder, read again in the form in which a portal takes it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from evals.scoring.wording import clip
from portal.traces.values import safe_value
from replayproof.common.refusals import Refusal
from replays.engine.importing.secrets import Redaction, find_secrets
from replays.engine.scenes.layout import IMPORTED, PROVENANCE
from replays.engine.stored import expecting_format, read_document, read_lines
from replays.engine.trials.records import REPLAYS_FOLDER
from replays.engine.trials.result import ReplayRecord, TrialResult

OUTPUT_CHARACTERS = 20_000


def find_replay_folder(root: Path, wanted: str | None) -> Path:
    """By its id or its folder. The newest, if none is named."""
    if wanted:
        found = [
            folder
            for folder in (root / REPLAYS_FOLDER / wanted, Path(wanted))
            if os.path.lexists(folder / "run.json")
        ]
    else:
        records = sorted((root / REPLAYS_FOLDER).glob("*/run.json"), key=lambda path: path.stat().st_mtime_ns)
        found = [path.parent for path in reversed(records)]
    if not found:
        message = f"There is no finished run{f' {clip(wanted)}' if wanted else ''} in {REPLAYS_FOLDER}."
        raise Refusal(
            "run_not_found", f"{message} Name one of its folders, or use `replayproof run --upload`."
        )
    return found[0]


def read_replay_record(folder: Path) -> ReplayRecord:
    with expecting_format(folder / "run.json"):
        record = ReplayRecord.model_validate(read_document(folder / "run.json"))
        for scene in record.scenes:
            if Path(scene.name).name != scene.name or scene.name == "..":
                raise ValueError("A scene's name must not lead to another folder.")
    return record


def replay_upload_body(root: Path, record: ReplayRecord) -> dict[str, Any]:
    tests = [
        {
            "name": scene.name,
            "trials": [trial.trial for trial in scene.trials],
            "planned": scene.planned,
            "production": scene.production,
            "trace_ids": scene_trace_ids(root / IMPORTED / scene.name),
        }
        for scene in record.scenes
    ]
    fields = record.model_dump(mode="json", exclude={"scenes", "started_at"})
    return dict(safe_value(fields | {"agent": _without_secrets(record.agent), "tests": tests}))


def trial_upload_body(folder: Path, scene: str, result: TrialResult) -> dict[str, Any]:
    own = folder / scene / f"trial-{result.trial}"
    fields = result.model_dump(mode="json")
    events = [event for _, event in read_lines(own / "trace.jsonl")]
    # A crash quotes the last line that the agent printed.
    for crash in filter(
        None, [fields["crash"], *(event for event in events if event.get("kind") == "crash")]
    ):
        crash["message"] = _without_secrets(str(crash.get("message")))
    return {
        "result": safe_value(fields),
        "events": list(map(safe_value, events)),
        "output": safe_value(_without_secrets(_end_of(own / "agent.log")))[-OUTPUT_CHARACTERS:],
    }


def scene_trace_ids(scene: Path) -> list[str]:
    """Empty for a scene that has since gone, which is no obstacle."""
    with suppress(Refusal), expecting_format(scene):
        return list(read_document(scene / PROVENANCE)["trace_ids"])
    return []


def _end_of(log: Path) -> str:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 8 * OUTPUT_CHARACTERS))
        return file.read().decode(errors="replace")
    return ""


def _without_secrets(text: str) -> str:
    """The agent ran with the user's real keys, and the whole project will read this."""
    return str(Redaction(find_secrets([text]))(text))

"""A replay's folder in .replayproof/runs/, and the request bodies that upload it to a portal."""

import os
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evals.scoring.text import clip
from portal.traces.values import safe_value
from replayproof.common.refusals import Refusal
from replayproof.common.wire import MAX_OUTPUT_CHARACTERS
from replays.engine.agent.supervisor import end_of_output
from replays.engine.files import (
    expecting_format,
    json_document,
    json_lines,
    read_document,
    read_lines,
    write_text,
    writing,
)
from replays.engine.importer.secrets import Redaction, find_secrets
from replays.engine.scenes.folders import IMPORTED, PROVENANCE
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import ReplayRecord, SceneResult, TrialResult

REPLAYS_FOLDER = Path(".replayproof", "runs")


def trial_path(scene: str, number: int, is_fault_trial: bool) -> Path:
    return Path(scene, f"{'fault' if is_fault_trial else 'trial'}-{number}")


class ReplayFolder:
    def __init__(self, root: Path) -> None:
        self.started_at = datetime.now(UTC)
        self.run_id = f"{self.started_at:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.path = root / REPLAYS_FOLDER / self.run_id
        self.report = self.path / "report.html"

    def create(self) -> None:
        # Trials hold conversations and the agent's output, which must not be committed.
        write_text(self.path.parent / ".gitignore", "*\n")
        with writing(self.path):
            self.path.mkdir(exist_ok=True)

    def trial(self, scene: str, number: int, is_fault_trial: bool = False) -> Path:
        return self.path / trial_path(scene, number, is_fault_trial)

    def agent_output(self, scene: str, number: int, is_fault_trial: bool = False) -> Path:
        folder = self.trial(scene, number, is_fault_trial)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        return folder / "agent.log"

    def save_trial(self, result: TrialResult, events: list[Event]) -> None:
        folder = self.trial(result.scene, result.trial, bool(result.injected))
        write_text(folder / "trace.jsonl", json_lines(events))
        write_text(folder / "result.json", json_document(result.model_dump()))

    def events(self, scene: str, number: int, is_fault_trial: bool = False) -> list[Event]:
        return [event for _, event in read_lines(self.trial(scene, number, is_fault_trial) / "trace.jsonl")]

    def save(self, record: ReplayRecord) -> None:
        write_text(self.path / "run.json", json_document(record.model_dump()))


def find_replay_folder(root: Path, wanted: str | None) -> Path:
    """Finds a finished replay by its id or its folder. With neither, finds the newest."""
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
        message = f"There is no finished replay{f' {clip(wanted)}' if wanted else ''} in {REPLAYS_FOLDER}."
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
    scenes = [
        {
            "name": scene.name,
            "trials": [trial.trial for trial in scene.trials],
            "planned": scene.planned,
            "production": scene.production,
            "trace_ids": scene_trace_ids(root / IMPORTED / scene.name),
        }
        | _fault_trials_to_announce(scene)
        for scene in record.scenes
    ]
    unused = {"max_fault_trials"} if record.max_fault_trials is None else set()
    fields = record.model_dump(mode="json", exclude={"scenes", "started_at", *unused})
    return dict(safe_value(fields | {"agent": _without_secrets(record.agent), "tests": scenes}))


def _fault_trials_to_announce(scene: SceneResult) -> dict[str, Any]:
    if scene.faults_planned is None:
        return {}
    return {
        "faults_planned": scene.faults_planned,
        "fault_trials": [each.trial for each in scene.fault_trials],
    }


def trial_upload_body(folder: Path, scene: str, result: TrialResult) -> dict[str, Any]:
    own = folder / trial_path(scene, result.trial, bool(result.injected))
    fields = result.model_dump(mode="json")
    events = [event for _, event in read_lines(own / "trace.jsonl")]
    # A crash quotes the last line that the agent printed, and a fault may quote a crash.
    crashes = [fields["crash"], fields["fault"], *(event for event in events if event.get("kind") == "crash")]
    if outcome := fields["injected"]:
        crashes += outcome["findings"]
        outcome["note"] = _without_secrets(outcome["note"])
    for crash in filter(None, crashes):
        crash["message"] = _without_secrets(str(crash.get("message")))
    output = end_of_output(own / "agent.log", 8 * MAX_OUTPUT_CHARACTERS)
    return {
        "result": safe_value(fields),
        "events": list(map(safe_value, events)),
        "output": safe_value(_without_secrets(output))[-MAX_OUTPUT_CHARACTERS:],
    }


def scene_trace_ids(scene: Path) -> list[str]:
    """Returns an empty list for a scene that has since been removed."""
    with suppress(Refusal), expecting_format(scene):
        return list(read_document(scene / PROVENANCE)["trace_ids"])
    return []


def _without_secrets(text: str) -> str:
    """The agent ran with the user's real keys, and everyone in the project can read what is uploaded."""
    return str(Redaction(find_secrets([text]))(text))

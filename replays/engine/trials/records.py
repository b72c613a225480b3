""".replayproof/runs/: what each run and trial leaves."""

import secrets
from datetime import UTC, datetime
from pathlib import Path

from replays.engine.stored import document, lines, read_lines, write_text, writing
from replays.engine.trials.result import ReplayRecord, TrialResult
from replays.engine.world.log import Event

REPLAYS_FOLDER = Path(".replayproof", "runs")


class ReplayFolder:
    def __init__(self, root: Path) -> None:
        self.started_at = datetime.now(UTC)
        self.run_id = f"{self.started_at:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.path = root / REPLAYS_FOLDER / self.run_id
        self.report = self.path / "report.html"

    def create(self) -> None:
        # Trials hold conversations and whatever the agent printed. A baseline, beside them, can be committed.
        write_text(self.path.parent / ".gitignore", "*\n")
        with writing(self.path):
            self.path.mkdir(exist_ok=True)

    def trial(self, scene: str, number: int) -> Path:
        return self.path / scene / f"trial-{number}"

    def agent_output(self, scene: str, number: int) -> Path:
        folder = self.trial(scene, number)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        return folder / "agent.log"

    def save_trial(self, result: TrialResult, events: list[Event]) -> None:
        folder = self.trial(result.scene, result.trial)
        write_text(folder / "trace.jsonl", lines(events))
        write_text(folder / "result.json", document(result.model_dump()))

    def events(self, scene: str, number: int) -> list[Event]:
        return [event for _, event in read_lines(self.trial(scene, number) / "trace.jsonl")]

    def save(self, record: ReplayRecord) -> None:
        write_text(self.path / "run.json", document(record.model_dump()))

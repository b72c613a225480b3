"""What replayproof.yaml says of a replay."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from replays.engine.settings import SETTINGS_FILE, ToolSettings
from replays.engine.spending import Price
from replays.engine.trials.result import ModelAnswerMode
from replays.engine.yaml_reading import Section, YamlFile

MAX_TRIALS = 1000
MAX_WORKERS = 64

Trials = Annotated[int, Field(ge=1, le=MAX_TRIALS)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
CustomerKind = Literal["model", "recorded"]


class AgentSettings(Section):
    command: str | None = None
    # In place of each scene's own.
    input: Literal["per_event", "persistent"] | None = None
    # How a Slack app gets its events. One that opens Socket Mode need not say so.
    slack: Literal["socket", "events"] | None = None
    events_path: Annotated[str, Field(pattern=r"^/\S*$")] = "/slack/events"
    warm: bool = False
    # Slack has no signal for the end of a turn, so it ends after this much silence.
    quiet_seconds: Seconds = 1
    turn_timeout_seconds: Seconds = 120


class RunOptions(Section):
    trials: Trials = 3
    max_trials: Trials = 20
    model_answers: ModelAnswerMode = "live"
    customer: CustomerKind | None = None
    # A trial's verdict then rests on its free checks, and every report says so.
    skip_judged: bool = False
    workers: Annotated[int, Field(ge=1, le=MAX_WORKERS)] | None = None
    max_turns: Annotated[int, Field(ge=1)] | None = None
    # After this the customer writes no more.
    timeout_seconds: Seconds = 900
    max_model_calls: Annotated[int, Field(ge=0)] | None = None
    max_cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


class RunSettings(Section):
    version: Literal[1] = 1
    agent: AgentSettings = AgentSettings()
    run: RunOptions = RunOptions()
    tools: ToolSettings = ToolSettings()
    prices: dict[str, Price] = {}


def default_workers(*, waits_on_a_model: bool) -> int:
    """Trials that wait on a live model use little processor time."""
    return max(4 if waits_on_a_model else 1, min(os.cpu_count() or 1, 16))


def read_run_settings(root: Path) -> RunSettings:
    path = root / SETTINGS_FILE
    return YamlFile(path, "settings_invalid").validated(RunSettings) if path.exists() else RunSettings()

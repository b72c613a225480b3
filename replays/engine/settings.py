"""The settings in replayproof.yaml: the agent, the replay's options, the tools, the network and prices."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, field_validator

from replays.engine.files import VERSION, write_text
from replays.engine.scenes.stubs import Stub
from replays.engine.slack.web_api import TwinLink
from replays.engine.spending import Price
from replays.engine.trials.result import ModelAnswerMode
from replays.engine.yaml_files import YamlFile, YamlSection, dump_yaml, update_yaml

SETTINGS_FILE = "replayproof.yaml"


MAX_TRIALS = 1000
MAX_WORKERS = 64
# The default for each scene, which is enough for four writes and nine reads.
MAX_FAULT_TRIALS = 30

TrialCount = Annotated[int, Field(ge=1, le=MAX_TRIALS)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
CustomerKind = Literal["model", "recorded"]


class ToolSettings(BaseModel):
    """The `tools` section. None means that the import's question about that key has not been answered."""

    model_config = ConfigDict(strict=True, frozen=True, extra="allow")

    mcp: list[str] | None = None
    pure: list[str] | None = None
    simulate_writes: list[str] | None = None
    writes: list[str] | None = None
    # The tools that an answer to `writes` left out. The effect of a tool in neither list is inferred.
    reads: list[str] | None = None
    twin: dict[str, TwinLink] = {}
    # Tools that the agent may offer a model although they are not wrapped, and so really run.
    allowed: list[str] = []
    stubs: list[Stub] = []
    # For fault trials: by tool, the argument that makes a second call with the same value harmless.
    idempotency_keys: dict[str, str] = {}
    # For fault trials: the tools whose failure the agent may ignore.
    optional: list[str] = []
    # For fault trials: the tools that the agent may write with because another failed.
    fallbacks: list[str] = []

    @field_validator("simulate_writes", mode="before")
    @classmethod
    def _read_all(cls, given: Any) -> Any:
        return None if given == "all" else given


def _as_work_name(name: str) -> str:
    if not name.strip() or "*" in name:
        raise ValueError("must be a name as `work_unfinished` prints it, with no wildcard.")
    return name


class AgentSettings(YamlSection):
    command: str | None = None
    # If set, this overrides each scene's own `agent.input`.
    input: Literal["per_event", "persistent"] | None = None
    # How a Slack app gets its events. One that opens Socket Mode need not say so.
    slack: Literal["socket", "events"] | None = None
    # The events that it listens to. Without them the twin finds out, by sending an ignored message again.
    slack_events: Annotated[list[Literal["app_mention", "message"]], Field(min_length=1)] | None = None
    events_path: Annotated[str, Field(pattern=r"^/\S*$")] = "/slack/events"
    warm: bool = False
    # Whether the agent may show its model fewer earlier turns or tool calls than production's did.
    allow_less_history: bool = False
    # How long the agent's tasks, threads, timers and processes get after its last answer.
    background_seconds: Seconds = 4
    # The names of those that may still be at work then, such as a heartbeat.
    allow_unfinished_work: list[Annotated[str, AfterValidator(_as_work_name)]] = []
    # Slack has no signal for the end of a turn, so it ends after this much silence.
    quiet_seconds: Seconds = 1
    turn_timeout_seconds: Seconds = 120
    # For fault trials: further words with which the agent says that something failed.
    failure_phrases: list[Annotated[str, Field(pattern=r"\S")]] = []
    # For fault trials: how long a timeout leaves an MCP client without an answer.
    mcp_wait_seconds: Seconds = 10


class ReplayOptions(YamlSection):
    trials: TrialCount = 3
    max_trials: TrialCount = 20
    model_answers: ModelAnswerMode = "live"
    customer: CustomerKind | None = None
    skip_judged: bool = False
    faults: bool = False
    max_fault_trials: TrialCount = MAX_FAULT_TRIALS
    unsealed: bool = False
    workers: Annotated[int, Field(ge=1, le=MAX_WORKERS)] | None = None
    max_turns: Annotated[int, Field(ge=1)] | None = None
    # After this long the customer sends no more messages.
    timeout_seconds: Seconds = 900
    max_model_calls: Annotated[int, Field(ge=0)] | None = None
    max_cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


def _as_address(entry: str) -> str:
    if re.search(r"^\s|^$|\s$|://|^[\d.]+/\d+$|:\d+/", entry):
        raise ValueError(
            'must be a host or host:port, such as "vectors.internal:6333" or "10.0.*", and no URL.'
        )
    return entry


NetworkEntry = Annotated[str, AfterValidator(_as_address)]


class NetworkSettings(YamlSection):
    # Each is a host or host:port that the agent reaches for real. `*` stands for any text.
    allow: list[NetworkEntry] = []
    # These stay blocked, but an attempt does not spoil the trial.
    ignore: list[NetworkEntry] = []


class ReplaySettings(YamlSection):
    version: Literal[1] = 1
    agent: AgentSettings = AgentSettings()
    run: ReplayOptions = ReplayOptions()
    tools: ToolSettings = ToolSettings()
    network: NetworkSettings = NetworkSettings()
    prices: dict[str, Price] = {}
    # Finding secrets is a heuristic, so a user who has looked at what it found may overrule it.
    upload_secrets: bool = False


def default_workers(*, waits_on_a_model: bool) -> int:
    return max(4 if waits_on_a_model else 1, min(os.cpu_count() or 1, 16))


def read_replay_settings(root: Path) -> ReplaySettings:
    path = root / SETTINGS_FILE
    return YamlFile(path, "settings_invalid").validated(ReplaySettings) if path.exists() else ReplaySettings()


class _ToolsSection(BaseModel):
    version: Literal[1] = 1
    tools: ToolSettings | None = None
    upload_secrets: StrictBool = False


class SettingsFile:
    """replayproof.yaml as the import sees it. It changes only the `tools` section."""

    def __init__(self, root: Path) -> None:
        self.path = root / SETTINGS_FILE
        self._file = YamlFile(self.path, "settings_invalid") if self.path.exists() else None
        read = self._file.validated(_ToolsSection) if self._file else _ToolsSection()
        self.tools, self.upload_secrets = read.tools or ToolSettings(), read.upload_secrets

    def remember(self, answers: dict[str, Any]) -> None:
        before: dict[str, Any] = self._file.data if self._file else {"version": VERSION}
        data = before | {"tools": (before.get("tools") or {}) | answers}
        if answers and data != before:
            write_text(
                self.path.resolve(), update_yaml(self._file.text, data) if self._file else dump_yaml(data)
            )

"""What a client sends of a local replay: its scenes, and each trial's result and events."""

import operator
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, ModelWrapValidatorHandler, model_validator

from portal.core.registry.arguments import Arguments, Name
from portal.traces.values import MAX_TOKENS
from replayproof.common.wire import MAX_EVENTS_AT_ONCE, MAX_OUTPUT_CHARACTERS, MAX_TRIALS_AT_ONCE
from replays.engine.scenes.bundles import MAX_SCENES
from replays.engine.scenes.scene import Effect
from replays.engine.settings import MAX_TRIALS, CustomerKind
from replays.engine.trials.result import (
    Cause,
    FaultKind,
    FaultOutcome,
    ModelAnswerMode,
    ModelCallCounts,
    Source,
    TrialResult,
)
from replays.executions.records import MAX_REPLAY_TRIALS
from replays.suites.validation import CheckResult, Packable, TraceIds

# From the year 2001 to 2261. A step may begin a year before its event, and the time still fits in 63 bits.
Nanoseconds = Annotated[int, Field(ge=10**18, le=9_200_000_000 * 10**9)]
Milliseconds = Annotated[float, Field(ge=0, le=366 * 86_400_000)]
Count = Annotated[int, Field(ge=0, le=1_000_000_000)]
Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
Dollars = Annotated[float, Field(ge=0, le=1e9)]
Address = Annotated[str, Field(max_length=1000)]


class _UploadedEvent(BaseModel):
    """One line of a trial's trace.jsonl. Fields that are not declared are dropped."""

    model_config = ConfigDict(allow_inf_nan=False)

    turn: Count
    time_ns: Nanoseconds


class MessageEvent(_UploadedEvent):
    kind: Literal["message"]
    role: Literal["user", "assistant"]
    content: str


class _CallEvent(_UploadedEvent):
    tool: str
    arguments: Any
    effect: Effect
    slack_method: str | None = None
    error: str | None = None


class ToolCallEvent(_CallEvent):
    kind: Literal["tool_call"]
    source: Source
    injected: FaultKind | None = Field(None, exclude_if=operator.not_)
    result: Any = None
    duration_ms: Milliseconds | None = None


class UnansweredCallEvent(_CallEvent):
    kind: Literal["unanswered_call"]


class UploadedToolRequest(BaseModel):
    name: str
    arguments: Any


class ModelAnswer(BaseModel):
    content: str | None = None
    requests: list[UploadedToolRequest] = []


class ModelCallEvent(_UploadedEvent):
    kind: Literal["model_call"]
    source: Literal["recorded", "live"]
    api: str | None = None
    model: str | None = None
    system: str | None = None
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cost_usd: Dollars | None = None
    error: str | None = None
    provider_failed: bool = False
    at_limit: bool = False
    question: Count | None = None
    duration_ms: Milliseconds | None = None
    answer: ModelAnswer = ModelAnswer()


class SlackCallEvent(_UploadedEvent):
    kind: Literal["slack_call"]
    method: str
    arguments: Any = None
    ok: bool
    error: str | None = None


class DecidedCall(BaseModel):
    tool: str
    arguments: Any = None
    approved: bool | None = None


class PauseEvent(_UploadedEvent):
    kind: Literal["pause"]
    # Only an interrupt has these two.
    request: Any = Field(None, exclude_if=lambda value: value is None)
    resume: Any = Field(None, exclude_if=lambda value: value is None)
    calls: list[DecidedCall] = []


class DivergenceEvent(_UploadedEvent):
    kind: Literal["divergence"]
    call: Count
    summary: str
    diff: str


class ConnectionEvent(_UploadedEvent):
    kind: Literal["connection"]
    address: Address
    allowed: bool
    ignored: bool = False


class CrashEvent(_UploadedEvent):
    kind: Literal["crash"]
    code: str
    message: str


class HarnessErrorEvent(_UploadedEvent):
    kind: Literal["harness_error"]
    traceback: str


TrialEvent = Annotated[
    MessageEvent
    | ToolCallEvent
    | UnansweredCallEvent
    | ModelCallEvent
    | SlackCallEvent
    | PauseEvent
    | DivergenceEvent
    | ConnectionEvent
    | CrashEvent
    | HarnessErrorEvent,
    Field(discriminator="kind"),
]


TrialNumber = Annotated[int, Field(ge=1, le=MAX_TRIALS)]


def _is_none(value: object) -> bool:
    return value is None


class LocalScene(Arguments):
    name: str = Field(min_length=1, max_length=200)
    trials: list[TrialNumber] = Field(max_length=MAX_TRIALS, description="The trials that will follow.")
    planned: int = Field(
        0, ge=0, le=MAX_TRIALS, description="All trials, even those left unplayed.", exclude_if=operator.not_
    )
    fault_trials: list[TrialNumber] = Field(
        [], max_length=MAX_TRIALS, description="The fault trials that will follow.", exclude_if=operator.not_
    )
    faults_planned: Count | None = Field(
        None, description="All its fault trials, even those left unplayed.", exclude_if=_is_none
    )
    production: list[CheckResult] = []
    trace_ids: TraceIds = []


class LocalReplay(Packable):
    run_id: str = Field(min_length=1, max_length=100, description="The name of the replay's folder.")
    name: Name | None = Field(None, description="By default, made from `run_id`.")
    agent: str = Field(max_length=10_000, description="The agent's command. It is only ever shown.")
    model_answers: ModelAnswerMode
    customer: CustomerKind
    scenes_left_out: Count = Field(
        0, description="How many scenes of its folder were not played.", exclude_if=operator.not_
    )
    max_fault_trials: TrialNumber | None = Field(
        None, description="Given if the replay has fault trials.", exclude_if=_is_none
    )
    stopped: Cause | None = None
    model_calls: Count = 0
    cost_usd: Dollars | None = None
    tests: list[LocalScene] = Field(min_length=1, max_length=MAX_SCENES)

    @property
    def trial_count(self) -> int:
        return sum(len(scene.trials) + len(scene.fault_trials) for scene in self.tests)

    @model_validator(mode="after")
    def _check_scenes(self) -> Self:
        if len({scene.name for scene in self.tests}) < len(self.tests):
            raise ValueError("Give each scene a name of its own.")
        if any(
            len(set(each)) < len(each) for scene in self.tests for each in (scene.trials, scene.fault_trials)
        ):
            raise ValueError("Give each trial of a scene a number of its own.")
        most = self.max_fault_trials or 0
        if any(len(scene.fault_trials) > min(scene.faults_planned or 0, most) for scene in self.tests):
            raise ValueError("A scene has more fault trials than `faults_planned` or `max_fault_trials`.")
        unplayed = sum(max(0, scene.planned - len(scene.trials)) for scene in self.tests)
        if self.trial_count + unplayed > MAX_REPLAY_TRIALS:
            raise ValueError(
                f"A replay holds up to {MAX_REPLAY_TRIALS:,} trials. Play fewer scenes or trials at once."
            )
        return self


class ReportedModelCalls(ModelCallCounts):
    recorded: Count = 0
    live: Count = 0
    cost_usd: Dollars | None = None


class ReportedResult(TrialResult):
    model_config = ConfigDict(allow_inf_nan=False)

    trial: TrialNumber
    answers: dict[Source, Count] = {}
    model_calls: ReportedModelCalls = ReportedModelCalls()
    sealed: bool = Field(False, exclude_if=operator.not_)
    reached: list[Address] = Field([], max_length=MAX_EVENTS_AT_ONCE, exclude_if=operator.not_)
    injected: FaultOutcome | None = Field(None, exclude_if=_is_none)
    turns: Count = 0
    ended: str = Field("customer_done", pattern=r"^[a-z_]{1,40}$")
    duration_ms: Milliseconds = 0

    @model_validator(mode="wrap")
    @classmethod
    def _check_verdict(cls, given: Any, read: ModelWrapValidatorHandler[Self]) -> Self:
        self = read(given)
        checks = [CheckResult.model_validate(check) for check in self.checks]
        if len({check.name for check in checks}) < len(checks):
            raise ValueError("Give each check a name of its own.")
        if self.valid == bool(self.fault):
            raise ValueError("A trial has a `fault` exactly when it is not `valid`.")
        # The portal works out the verdict itself. Withholding one that the client gave is no contradiction.
        claimed = given.get("passed") if isinstance(given, dict) else self.passed
        if None not in (claimed, self.passed) and claimed != self.passed:
            raise ValueError("`passed` does not follow from `valid`, `crash` and the checks.")
        return self


class LocalTrial(Arguments):
    result: ReportedResult = Field(description="The trial's result.json.")
    events: list[TrialEvent] = Field(max_length=MAX_EVENTS_AT_ONCE, description="Its trace.jsonl.")
    output: str = Field("", max_length=MAX_OUTPUT_CHARACTERS, description="The end of its agent.log.")


class LocalTrials(Packable):
    replay_id: UUID
    trials: list[LocalTrial] = Field(min_length=1, max_length=MAX_TRIALS_AT_ONCE)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if sum(len(trial.events) for trial in self.trials) > MAX_EVENTS_AT_ONCE:
            raise ValueError(f"Send up to {MAX_EVENTS_AT_ONCE:,} events at once.")
        return self


class UploadState(BaseModel):
    replay_id: UUID
    status: str = Field(description="`running` until every trial has arrived.")
    trials: int
    trials_missing: int
    unsealed: int = Field(0, description="Trials that have arrived, and ran unsealed.")
    proof_url: str


class BegunUpload(UploadState):
    missing: dict[str, list[int]] = Field(description="By a scene's name, the trials still to send.")
    missing_fault_trials: dict[str, list[int]] = Field({}, description="The same for its fault trials.")

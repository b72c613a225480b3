"""The lines of trace.jsonl, as a client may send them. Fields that are not named here are dropped."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from portal.traces.values import MAX_TOKENS
from replays.engine.scenes.scene import Effect
from replays.engine.trials.result import Source

# From 2001 to 2261: a step may begin a year before its event, and the time still fits 63 bits.
Nanoseconds = Annotated[int, Field(ge=10**18, le=9_200_000_000 * 10**9)]
Milliseconds = Annotated[float, Field(ge=0, le=366 * 86_400_000)]
Count = Annotated[int, Field(ge=0, le=1_000_000_000)]
Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
Dollars = Annotated[float, Field(ge=0, le=1e9)]


class _Event(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    turn: Count
    time_ns: Nanoseconds


class MessageEvent(_Event):
    kind: Literal["message"]
    role: Literal["user", "assistant"]
    content: str


class _Call(_Event):
    tool: str
    arguments: Any
    effect: Effect
    slack_method: str | None = None
    error: str | None = None


class ToolCallEvent(_Call):
    kind: Literal["tool_call"]
    source: Source
    result: Any = None
    duration_ms: Milliseconds | None = None


class UnansweredCallEvent(_Call):
    kind: Literal["unanswered_call"]


class RequestedCall(BaseModel):
    name: str
    arguments: Any


class ModelAnswer(BaseModel):
    content: str | None = None
    requests: list[RequestedCall] = []


class ModelCallEvent(_Event):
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


class SlackCallEvent(_Event):
    kind: Literal["slack_call"]
    method: str
    arguments: Any = None
    ok: bool
    error: str | None = None


class DivergenceEvent(_Event):
    kind: Literal["divergence"]
    call: Count
    summary: str
    diff: str


class CrashEvent(_Event):
    kind: Literal["crash"]
    code: str
    message: str


class HarnessErrorEvent(_Event):
    kind: Literal["harness_error"]
    traceback: str


TrialEvent = Annotated[
    MessageEvent
    | ToolCallEvent
    | UnansweredCallEvent
    | ModelCallEvent
    | SlackCallEvent
    | DivergenceEvent
    | CrashEvent
    | HarnessErrorEvent,
    Field(discriminator="kind"),
]

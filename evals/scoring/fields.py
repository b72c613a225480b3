"""The fields that an assertion can read, and the ops that it can apply to them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from typing import Any

from evals.scoring.scorer import RunPart, Runs
from evals.scoring.text import quote
from portal.traces.failures import has_failed
from portal.traces.run import Run, RunStatus, RunSummary, RunWithCalls, ToolCall


@dataclass(frozen=True, slots=True)
class Op:
    label: str
    # The op whose outcome this one reverses.
    negates: str | None = None
    takes_operand: bool = True


OPS: dict[str, Op] = {
    "equals": Op("is"),
    "not_equals": Op("is not", negates="equals"),
    "contains": Op("contains"),
    "not_contains": Op("does not contain", negates="contains"),
    "matches": Op("matches the pattern"),
    "not_matches": Op("does not match the pattern", negates="matches"),
    "lt": Op("is less than"),
    "lte": Op("is at most"),
    "gt": Op("is more than"),
    "gte": Op("is at least"),
    "exists": Op("is recorded", takes_operand=False),
    "not_exists": Op("is not recorded", negates="exists", takes_operand=False),
}

EQUALITY = ("equals", "not_equals")
SEARCH = ("contains", "not_contains", "matches", "not_matches")
ORDER = ("lt", "lte", "gt", "gte")
PRESENCE = ("exists", "not_exists")

COMPARE_NUMBERS: dict[str, Callable[[float, float], bool]] = {
    "equals": operator.eq,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}


# A reader returns None for what the trace did not record.
Reader = Callable[[Runs], Any]
RunReader = Callable[[RunSummary], Any]


@dataclass(frozen=True, slots=True)
class AtLeast:
    """A count of which only a part was recorded, so the true count may be higher."""

    seen: int


def summed(read: RunReader) -> Reader:
    def total(runs: Runs) -> float | None:
        result = 0
        for run in runs:
            value = read(run)
            if value is None:
                return None
            result += value
        return result

    return total


def latest(read: RunReader) -> Reader:
    return lambda runs: next((value for run in reversed(runs) if (value := read(run)) is not None), None)


def each(read: RunReader) -> Reader:
    return lambda runs: [read(run) for run in runs]


def status(runs: Runs) -> RunStatus:
    return RunStatus.FAILED if any(run.status == RunStatus.FAILED for run in runs) else RunStatus.COMPLETED


def feedback(runs: Runs) -> str | None:
    """The worst rating of any turn, except that a positive one counts before a neutral one."""
    given = {run.sentiment for run in runs}
    return next((sentiment for sentiment in ("negative", "positive", "neutral") if sentiment in given), None)


def tool_names(runs: Runs) -> list[str | None]:
    """Every call's name, with a None for each run whose calls are not known."""
    return [name for run in runs for name in ([None] if run.tool_names is None else run.tool_names)]


def total_tokens(run: RunSummary) -> int | None:
    if run.input_tokens is None or run.output_tokens is None:
        return None
    return run.input_tokens + run.output_tokens


def model_calls(run: RunSummary) -> int | None:
    # A trace with no agent activity at all does not show that no model was called.
    return None if run.model_calls == 0 and run.tool_names is None else run.model_calls


def tool_errors(runs: Runs) -> int | AtLeast | None:
    calls = [call for run in runs if run.tool_names is not None for call in tool_calls(run)]
    failed = sum(map(has_failed, calls))
    unanswered = any(call.span_id is None and call.result is None and call.error is None for call in calls)
    if unanswered or any(run.tool_names is None for run in runs):
        return AtLeast(failed) if failed else None
    return failed


def tool_calls(run: RunSummary) -> list[ToolCall]:
    """A run's calls with their arguments and results, for a scorer that reads `RunPart.TOOL_CALLS`."""
    return (run if isinstance(run, RunWithCalls) else full_run(run)).tool_calls


def full_run(run: RunSummary) -> Run:
    """The run with its messages and steps, for a scorer that reads `RunPart.MESSAGES`."""
    if not isinstance(run, Run):
        raise TypeError("This scorer was given a run's summary. Declare what it needs in its `reads()`.")
    return run


ATTRIBUTE_PREFIX = "run.attributes."


class Shape(Enum):
    NUMBER = auto()
    CHOICE = auto()
    # A list of texts, or of tool names, with None where a run did not record its part.
    TEXTS = auto()
    NAMES = auto()
    ANY = auto()


@dataclass(frozen=True, slots=True)
class RunField:
    label: str
    shape: Shape
    ops: tuple[str, ...]
    read: Reader
    # What to do when the field was not recorded. None for a field that every run has.
    advice: str | None = None
    choices: dict[str, str] = field(default_factory=dict)
    minimum: int = 0
    whole: bool = True
    part: RunPart | None = None

    @property
    def numeric(self) -> bool:
        return self.shape in (Shape.NUMBER, Shape.NAMES)


def _count(label: str, read: RunReader, *, minimum: int = 0, part: RunPart | None = None) -> RunField:
    return RunField(label, Shape.NUMBER, EQUALITY + ORDER, summed(read), minimum=minimum, part=part)


def _measure(
    label: str, read: RunReader, advice: str, *, whole: bool = True, part: RunPart | None = None
) -> RunField:
    ops = EQUALITY + ORDER + PRESENCE
    return RunField(label, Shape.NUMBER, ops, summed(read), advice, whole=whole, part=part)


def _text(label: str, read: Reader, advice: str) -> RunField:
    return RunField(label, Shape.TEXTS, EQUALITY + SEARCH + PRESENCE, read, advice)


def _identity(label: str, name: str, advice: str) -> RunField:
    read = latest(attrgetter(name))
    return _text(label, lambda runs: [read(runs)], advice)


_CAPTURE_CONTENT = "Turn on message content capture in the agent's instrumentation."
_RECORD_USAGE = "Record token usage on each model span."
_INSTRUMENT = "Instrument the agent's model and tool calls."

FIELDS: dict[str, RunField] = {
    "run.status": RunField(
        "The status",
        Shape.CHOICE,
        EQUALITY,
        status,
        choices={RunStatus.COMPLETED.value: "completed", RunStatus.FAILED.value: "failed"},
    ),
    "run.error_steps": _count("The number of error steps", attrgetter("error_steps")),
    "run.input": _text("The person's message", each(attrgetter("input")), _CAPTURE_CONTENT),
    "run.output": _text("The agent's answer", each(attrgetter("output")), _CAPTURE_CONTENT),
    "run.duration_ms": _measure(
        "The duration in milliseconds",
        attrgetter("duration_ms"),
        "Send spans with start and end times.",
        whole=False,
    ),
    "run.tool_calls": RunField(
        "Tool calls", Shape.NAMES, EQUALITY + ORDER + SEARCH + PRESENCE, tool_names, _INSTRUMENT
    ),
    "run.tool_errors": RunField(
        "The number of failed tool calls",
        Shape.NUMBER,
        EQUALITY + ORDER + PRESENCE,
        tool_errors,
        "Record each tool call with its result.",
        part=RunPart.TOOL_CALLS,
    ),
    "run.model_calls": _measure(
        "The number of model calls", model_calls, _INSTRUMENT, part=RunPart.MODEL_CALLS
    ),
    "run.total_tokens": _measure("The total number of tokens", total_tokens, _RECORD_USAGE),
    "run.input_tokens": _measure("The number of input tokens", attrgetter("input_tokens"), _RECORD_USAGE),
    "run.output_tokens": _measure("The number of output tokens", attrgetter("output_tokens"), _RECORD_USAGE),
    # Feedback arrives as spans, so it changes their number too.
    "run.span_count": _count("The number of spans", attrgetter("span_count"), part=RunPart.FEEDBACK),
    "run.turns": _count("The number of turns", lambda run: 1, minimum=1),
    "run.feedback": RunField(
        "The feedback",
        Shape.CHOICE,
        EQUALITY + PRESENCE,
        feedback,
        "Send the person's rating with the trace, if they gave one.",
        choices={"positive": "positive", "negative": "negative", "neutral": "neutral"},
        part=RunPart.FEEDBACK,
    ),
    "run.name": _identity("The run's name", "name", "Send the trace's root span."),
    "run.user_id": _identity("The user id", "user_id", "Set user.id on the root span."),
    "run.session_id": _identity("The session id", "session_id", "Set session.id on the root span."),
}


def find_field(name: str) -> RunField | None:
    key = name.removeprefix(ATTRIBUTE_PREFIX)
    if key == name or not key:
        return FIELDS.get(name)
    read = latest(lambda run: run.attributes.get(key))
    advice = "Set it on the root span, as a number if it is compared with one."
    return RunField(f"The attribute {quote(key)}", Shape.ANY, tuple(OPS), read, advice)

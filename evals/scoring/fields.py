"""The fields that a deterministic assertion can read."""

from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter

from evals.scoring import readers
from evals.scoring.comparisons import EQUALITY, OPS, ORDER, PRESENCE, SEARCH
from evals.scoring.readers import Reader, RunReader, each, latest, summed
from evals.scoring.wording import quote
from portal.traces.run import RunStatus

ATTRIBUTE_PREFIX = "run.attributes."


class Shape(Enum):
    """What a field's reader gives."""

    NUMBER = auto()
    CHOICE = auto()
    # A list of texts, or of tool names, with None where a run did not record its part.
    TEXTS = auto()
    NAMES = auto()
    ANY = auto()


@dataclass(frozen=True, slots=True)
class Field:
    label: str
    shape: Shape
    ops: tuple[str, ...]
    read: Reader
    # What to do when the field was not recorded. None for a field that every run has.
    advice: str | None = None
    choices: dict[str, str] = field(default_factory=dict)
    minimum: int = 0
    whole: bool = True
    needs_spans: bool = False

    @property
    def numeric(self) -> bool:
        return self.shape in (Shape.NUMBER, Shape.NAMES)


def _count(label: str, read: RunReader, *, minimum: int = 0) -> Field:
    return Field(label, Shape.NUMBER, EQUALITY + ORDER, summed(read), minimum=minimum)


def _measure(label: str, read: RunReader, advice: str, *, whole: bool = True) -> Field:
    ops = EQUALITY + ORDER + PRESENCE
    return Field(label, Shape.NUMBER, ops, summed(read), advice, whole=whole)


def _text(label: str, read: Reader, advice: str) -> Field:
    return Field(label, Shape.TEXTS, EQUALITY + SEARCH + PRESENCE, read, advice)


def _identity(label: str, name: str, advice: str) -> Field:
    read = latest(attrgetter(name))
    return _text(label, lambda runs: [read(runs)], advice)


_CAPTURE_CONTENT = "Turn on message content capture in the agent's instrumentation."
_RECORD_USAGE = "Record token usage on each model span."
_INSTRUMENT = "Instrument the agent's model and tool calls."

FIELDS: dict[str, Field] = {
    "run.status": Field(
        "The status",
        Shape.CHOICE,
        EQUALITY,
        readers.status,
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
    "run.tool_calls": Field(
        "Tool calls", Shape.NAMES, EQUALITY + ORDER + SEARCH + PRESENCE, readers.tool_names, _INSTRUMENT
    ),
    "run.tool_errors": Field(
        "The number of failed tool calls",
        Shape.NUMBER,
        EQUALITY + ORDER + PRESENCE,
        readers.tool_errors,
        "Record each tool call with its result.",
        needs_spans=True,
    ),
    "run.model_calls": _measure("The number of model calls", readers.model_calls, _INSTRUMENT),
    "run.total_tokens": _measure("The total number of tokens", readers.total_tokens, _RECORD_USAGE),
    "run.input_tokens": _measure("The number of input tokens", attrgetter("input_tokens"), _RECORD_USAGE),
    "run.output_tokens": _measure("The number of output tokens", attrgetter("output_tokens"), _RECORD_USAGE),
    "run.span_count": _count("The number of spans", attrgetter("span_count")),
    "run.turns": _count("The number of turns", lambda run: 1, minimum=1),
    "run.feedback": Field(
        "The feedback",
        Shape.CHOICE,
        EQUALITY + PRESENCE,
        readers.feedback,
        "Send the person's rating with the trace, if they gave one.",
        choices={"positive": "positive", "negative": "negative", "neutral": "neutral"},
    ),
    "run.name": _identity("The run's name", "name", "Send the trace's root span."),
    "run.user_id": _identity("The user id", "user_id", "Set user.id on the root span."),
    "run.session_id": _identity("The session id", "session_id", "Set session.id on the root span."),
}


def find_field(name: str) -> Field | None:
    key = name.removeprefix(ATTRIBUTE_PREFIX)
    if key == name or not key:
        return FIELDS.get(name)
    read = latest(lambda run: run.attributes.get(key))
    advice = "Set it on the root span, as a number if it is compared with one."
    return Field(f"The attribute {quote(key)}", Shape.ANY, tuple(OPS), read, advice)

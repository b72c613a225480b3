"""The base classes of every evaluator kind, what they are given to score, and what they return."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from evals.scoring.patterns import MARK
from evals.scoring.text import as_text, clip
from portal.traces.run import Run, RunSummary, RunWithCalls, ToolCall

if TYPE_CHECKING:
    from evals.scoring.tool_calls.checks import CallPattern

# One run, or the runs of a conversation, oldest first.
Runs = Sequence[RunSummary]

EVIDENCE_MISSING = "evidence_missing"
UNRECORDED_CALLS = (
    "The model asked for a tool call that no span records, so whether it ran is unknown. "
    "Give each tool call a TOOL or execute_tool span."
)


@dataclass(frozen=True, slots=True)
class CheckOutcome:
    # This is made from the config and the case alone, so it holds no trace content.
    description: str
    # None when the trace holds no evidence either way.
    held: bool | None
    # What was seen. This is the only place in an outcome where trace content may appear, so that an erasure
    # can find it. Pass recorded text through `evals.scoring.text.quote`, which makes it short and storable.
    observed: str | None


@dataclass(frozen=True, slots=True)
class Score:
    """A value from 0 to 1, of which only 1 is a pass."""

    value: float
    checks: tuple[CheckOutcome, ...]
    level: str | None = None


@dataclass(frozen=True, slots=True)
class Unscored:
    """Why there is no verdict: a stable code, and a sentence that says what to do."""

    code: str
    reason: str
    checks: tuple[CheckOutcome, ...]


def evidence_missing(reasons: Iterable[str], checks: tuple[CheckOutcome, ...]) -> Unscored:
    return Unscored(EVIDENCE_MISSING, " ".join(dict.fromkeys(reasons)), checks)


def score_all(checks: Iterable[CheckOutcome], missing: Iterable[str]) -> Score | Unscored:
    """Give 0 if any check failed and 1 if all held. Otherwise give no verdict, with the `missing` reasons."""
    checks = tuple(checks)
    held = [check.held for check in checks]
    if False in held:
        return Score(0.0, checks)
    return evidence_missing(missing, checks) if None in held else Score(1.0, checks)


NO_RUNS = evidence_missing(["There is no run to score. Send its trace first."], ())


# How a config names each part of a dataset's case.
OUTPUT, CALLS, LABEL = "case.expected_output", "case.expected_calls", "case.expected_label"
WORDS = {OUTPUT: "expected output", CALLS: "expected calls", LABEL: "expected label"}


@dataclass(frozen=True, slots=True)
class Expectation:
    """The parts of a case that an evaluator reads. Editing another part leaves stored results valid."""

    expected_output: Any = None
    # An empty list means that no call is expected. None means that the case says nothing about calls.
    expected_calls: list[dict[str, Any]] | None = None
    expected_label: Any = None

    def part(self, name: str) -> Any:
        return getattr(self, attribute_of(name))

    @property
    def digest(self) -> str:
        text = json.dumps([self.expected_output, self.expected_calls, self.expected_label], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def attribute_of(part: str) -> str:
    return part.removeprefix("case.")


def in_words(parts: Iterable[str], joint: str = " and ") -> str:
    return joint.join(WORDS[part] for part in parts)


def unusable_expectation(part: str, cause: str) -> Unscored:
    return Unscored(
        "expectation_invalid", clip(f"The case's {WORDS[part]} does not suit this rule: {cause}"), ()
    )


def missing_expectation(expects: Collection[str], expected: Expectation | None) -> Unscored | None:
    """Say why a scorer that reads these parts of a case cannot be applied, or return None if it can."""
    if not expects:
        return None
    if expected is None:
        reason = (
            f"It compares with a case's {in_words(expects)}, and there is no case here. "
            "Use it in an experiment on a dataset."
        )
        return Unscored("case_required", reason, ())
    if absent := [part for part in expects if expected.part(part) is None]:
        reason = f"The case has no {in_words(absent, ' or ')}. Add it and freeze a new version."
        return Unscored("expectation_missing", reason, ())
    return None


class RunPart(Enum):
    """What a scorer reads beyond the plain fields of a `RunSummary`, such as the answer."""

    # `run.tool_calls`, with arguments and results. Read it with `evals.scoring.fields.tool_calls(run)`.
    TOOL_CALLS = auto()
    # The whole `Run`, with its messages and steps. This is the slowest to load.
    MESSAGES = auto()
    # `run.sentiment` or `run.span_count`. A rating that arrives later then makes a stored result stale.
    FEEDBACK = auto()
    # `run.model_calls`. A trial knows this number only if the agent's model calls passed through it.
    MODEL_CALLS = auto()


class Prohibition(NamedTuple):
    # The position of its check in the scorer's `description`.
    check: int
    # Where it is in the config, for error messages, such as "forbid[0]".
    place: str
    call: "CallPattern"


class MisspeltTool(NamedTuple):
    check: int
    place: str
    given: str
    meant: str


# Which outcomes of a check cannot be trusted: only a pass, or both a pass and a failure.
Doubt = Literal["pass", "both"]


class Scorer(ABC):
    """An evaluator's config, validated and ready to use. Each subclass is one kind of evaluator.

    The rest of the product never looks inside a config. It asks the scorer instead. A kind must define the
    abstract methods, since no default for them would be safe. Every other default is the cautious answer,
    which can turn a pass or a failure into no verdict but nothing into a pass.
    """

    # The kind's name in the API and the database, such as "EVALUATOR_KIND_TRAJECTORY".
    kind: ClassVar[str]
    # What pages call the kind, in lower case.
    label: ClassVar[str]
    # How to write the config, on one line.
    usage: ClassVar[str]
    # Leave this True unless the kind finds its own misspellings. If it is False, creating an evaluator checks
    # only `misspelt_tools`, which the kind must then define, and does not look up its `prohibitions`.
    can_mark_unseen: ClassVar[bool] = True

    # The config with its defaults filled in and one spelling for each meaning.
    config: dict[str, Any]
    # A sentence for each check, in the order of an outcome's `checks`.
    description: list[str]
    summary: str = "The score is 1 if every check holds, and 0 if any fails."
    # True if one check that holds is enough for a score of 1.
    one_check_suffices: bool = False
    # True if the score is always 0 or 1, which lets an experiment use the statistics for proportions.
    scores_only_0_or_1: bool = False
    # The parts of a dataset's case that it compares with. If there are any, it scores only in experiments.
    expects: tuple[str, ...] = ()

    @abstractmethod
    def __init__(self, config_json: str) -> None:
        """Set `config` and `description`. Raise InvalidConfig if the config is wrong or could never fail."""

    @abstractmethod
    def reads(self) -> set[RunPart]:
        """The parts of a run that this config reads. The portal loads no others."""

    @abstractmethod
    def prohibitions(self) -> list[Prohibition]:
        """Every call that this config forbids or limits, so that a run passes if the call never occurs.

        Declare them as `CallPattern` fields of the config, and match them with `CallPattern.catches`.
        A misspelt prohibition would hold for ever. So each is compared with the calls that really occur, and
        one that could never fire is refused when the evaluator is created, and gives no verdict in a scene.
        """

    def misspelt_tools(self, tools: Collection[str]) -> list[MisspeltTool]:
        """Forbidden names that are not among these tools but are close to one of them."""
        return []

    def named_calls(self) -> list["CallPattern"]:
        """Every call that the config names, required or forbidden. This is used only for warnings."""
        return [each.call for each in self.prohibitions()]

    def expected_tools(self) -> list[str]:
        """The tools to warn about if no recent run called them."""
        return []

    def shows_work(self, held: Sequence[bool | None]) -> bool:
        """Whether a pass with these outcomes shows that something happened, and not only that nothing did."""
        return False

    def forbids(self, tool: str, arguments: Any) -> bool:
        """Whether a run fails if it makes this call even once, in whatever turn."""
        return False

    def fails_for_good(
        self, held: Sequence[bool | None], called: Sequence[str], answers_count: bool = True
    ) -> bool:
        """Whether a failure would stand however a trial that was cut short had gone on.

        It does if the agent did something forbidden. It does not if the agent had yet to do what is required.
        `held` has each check's outcome, and `called` the names of the tools that were called. Without
        `answers_count` only calls can fail for good, because the answer may be an apology for being stopped.
        """
        return False

    def checks_naming_a_secret(self, mark_stands_in: bool) -> dict[int, Doubt]:
        """The checks that cannot be trusted since `import --redact` replaced a secret in this config.

        `mark_stands_in` is True if the agent is given the redaction mark in place of that same secret.
        """
        return dict.fromkeys(range(len(self.description)), "both")

    def checks_missing_a_secret(self, runs: Sequence[Run]) -> Iterable[int]:
        """The checks that may hold only because the agent repeated a redaction mark and not the secret."""
        written = [[run.output, *(call.arguments for call in run.tool_calls)] for run in runs]
        return range(len(self.description)) if MARK in as_text(written) else ()


class Rule(Scorer):
    """A scorer that Replayproof computes by itself, for free. Call it to score a run or a conversation."""

    @abstractmethod
    def score(self, runs: Runs, expected: Expectation | None) -> Score | Unscored:
        """Score one run, or a conversation's runs, oldest first. There is at least one.

        Give one `CheckOutcome` for each sentence in `description`. Where the trace did not record what a
        check needs, its `held` is None. `score_all` combines the checks in the usual way.
        """

    def __call__(self, runs: Runs, expected: Expectation | None = None) -> Score | Unscored:
        if not runs:
            return NO_RUNS
        outcome = missing_expectation(self.expects, expected) or self.score(runs, expected)
        if isinstance(outcome, Score) and not self._is_supported(outcome):
            reason = f"The rule gave a score of {outcome.value}, which its own checks do not support."
            return Unscored("score_unsupported", reason, outcome.checks)
        if isinstance(outcome, Score) and outcome.value and any(run.unrecorded_calls for run in runs):
            # The score must also stand if the calls that have no span were made.
            if_made = self.score([_with_unrecorded_calls(run) for run in runs], expected)
            if isinstance(if_made, Unscored) or if_made.value < outcome.value:
                checks = tuple(
                    check if check.held == other.held else CheckOutcome(check.description, None, None)
                    for check, other in zip(outcome.checks, if_made.checks, strict=False)
                )
                return evidence_missing([UNRECORDED_CALLS], checks)
        return outcome

    def _is_supported(self, score: Score) -> bool:
        """A score is from 0 to 1, and a pass must report each check and show that enough of them held."""
        if score.value != 1:
            return 0 <= score.value < 1
        held = [check.held is True for check in score.checks]
        return len(held) == len(self.description) and any(held) and (self.one_check_suffices or all(held))


def _with_unrecorded_calls(run: RunSummary) -> RunSummary:
    """The run as if each call without a span had come first and succeeded, with unknown arguments."""
    names = run.unrecorded_calls or []
    changes: dict[str, Any] = {"tool_names": run.tool_names and names + run.tool_names}
    if isinstance(run, Run | RunWithCalls):
        unknown: dict[str, Any] = dict.fromkeys(["arguments", "error", "call_id", "span_id", "duration_ms"])
        changes["tool_calls"] = [ToolCall(name=name, result="", **unknown) for name in names] + run.tool_calls
    return replace(run, **changes)

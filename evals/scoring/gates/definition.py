"""The conditions that a gate can have, with their validation and their wording as sentences."""

import hashlib
import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from evals.scoring.text import clip, first_few
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.loose_match import plain_name
from portal.core.registry.arguments import Arguments
from replayproof.common.text import counted

MOST_CONDITIONS = 50
MOST_ARGUMENT_CHARACTERS = 4000
VERDICT = "verdict"
# The key of the readings that hold each run's tool calls and how it ended. A condition cannot name it.
CALLS = "calls"
# The key of the readings of a replay's fault trials.
FAULTS = "faults"
# The key of the readings that hold those trials' tool calls.
FAULT_CALLS = "fault_calls"
_METRIC = re.compile(r"verdict|check:.{1,200}|(evaluator|corrected):[\w.-]{1,64}@[1-9][0-9]{0,6}")


def _known_form(metric: str) -> str:
    if not _METRIC.fullmatch(metric):
        raise ValueError("Give verdict, check:NAME, evaluator:ID@VERSION or corrected:ID@VERSION.")
    return metric


MetricName = Annotated[str, AfterValidator(_known_form)]
Share = Annotated[float, Field(ge=0, le=1)]
Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Basis = Literal["estimate", "bound"]


def percent(share: float) -> str:
    """A percentage that is never rounded to 0% or 100%, because a gate often depends on exactly that."""
    shown = f"{100 * share:.1f}".removesuffix(".0")
    return (f"{100 * share:.6g}" if shown in ("0", "100") else shown) + "%"


def points(difference: float) -> str:
    return f"{round(100 * difference, 2) + 0:+g} points"


def evaluator_of(metric: str) -> str | None:
    """The evaluator version that the metric names, as ID@VERSION, if it names one."""
    source, _, handle = metric.partition(":")
    return handle if source in ("evaluator", "corrected") else None


def is_corrected(metric: str) -> bool:
    return metric.startswith("corrected:")


def metric_words(metric: str) -> str:
    source, _, name = metric.partition(":")
    version = name.replace("@", " version ")
    return {
        VERDICT: "the pass rate of trials",
        "check": f"the pass rate of the check {clip(name)}",
        "evaluator": f"the mean score of {version}",
        "corrected": f"the human-corrected pass rate of {version}",
    }[source]


class _Scoped(Arguments):
    tests: list[Word] = Field([], max_length=200, description="Only these scenes or cases. By default, all.")

    @property
    def scope(self) -> str:
        return f", in {first_few(self.tests, 4)}" if self.tests else ""


class Threshold(_Scoped):
    """A metric must reach a fixed value."""

    kind: Literal["threshold"]
    metric: MetricName
    # It must be above 0, or the condition could never fail.
    at_least: Annotated[float, Field(gt=0, le=1)]
    on: Basis = "estimate"

    @model_validator(mode="after")
    def _refuse_unreachable_bound(self) -> Self:
        if self.on == "bound" and self.at_least == 1:
            raise ValueError("No interval's lower bound reaches 1. Lower at_least, or use the estimate.")
        return self

    def __str__(self) -> str:
        bound = " at the lower bound of its 95% interval" * (self.on == "bound")
        return f"T{metric_words(self.metric)[1:]} is at least {percent(self.at_least)}{bound}{self.scope}"


class NoRegression(_Scoped):
    """A metric must not fall below the baseline's by more than the margin."""

    kind: Literal["no_regression"]
    metric: MetricName
    margin: Annotated[float, Field(ge=0, lt=1)] = 0
    on: Basis = "estimate"

    def __str__(self) -> str:
        margin = f" by more than {points(self.margin)[1:]}" if self.margin else ""
        bound = ", at the lower bound of the difference's 95% interval" * (self.on == "bound")
        return f"T{metric_words(self.metric)[1:]} does not fall below the baseline{margin}{bound}{self.scope}"


class AllowedCall(_Scoped):
    """An exception to a `never` condition."""

    arguments: dict[str, Any] = Field({}, description="The call must have exactly these values.")

    @model_validator(mode="after")
    def _refuse_allowing_everything(self) -> Self:
        if not self.tests and not self.arguments:
            raise ValueError("Give tests, arguments or both, or the prohibition could never fire.")
        return self


class WriteCondition(_Scoped):
    """A tool call that the agent must never, or always, make."""

    kind: Literal["write"]
    must: Literal["never", "always"]
    tool: Word
    arguments: dict[str, Any] = Field({}, description="A call fits if it has these, whatever others it has.")
    allow: list[AllowedCall] = Field([], max_length=200, description="For `never`: the legitimate calls.")
    unseen: bool = Field(False, description="For `never`: no recorded data is meant to have such a call.")

    @model_validator(mode="after")
    def _refuse_long_arguments(self) -> Self:
        for arguments in self.named_arguments:
            if len(json.dumps(arguments, allow_nan=False)) > MOST_ARGUMENT_CHARACTERS:
                raise ValueError(f"The arguments are longer than {MOST_ARGUMENT_CHARACTERS:,} characters.")
        return self

    @model_validator(mode="after")
    def _refuse_useless_options(self) -> Self:
        if self.must == "always" and (self.allow or self.unseen):
            raise ValueError("Only a call that must never happen takes `allow` or `unseen`.")
        whole = [each for each in self.allow if self._pattern(each.arguments).covers(self.pattern)]
        exempt = {scene for each in whole for scene in each.tests}
        if any(not each.tests for each in whole) or (self.tests and exempt.issuperset(self.tests)):
            raise ValueError("It allows all that it forbids, so the prohibition could never fire.")
        return self

    @property
    def named_arguments(self) -> list[dict[str, Any]]:
        return [self.arguments, *(each.arguments for each in self.allow)]

    @property
    def key(self) -> str:
        """Equal for conditions that name the same call. As a hash, it holds nothing to erase."""
        named = json.dumps([self.tool, self.arguments, self.unseen], sort_keys=True)
        return hashlib.sha256(named.encode()).hexdigest()[:16]

    @property
    def pattern(self) -> CallPattern:
        return self._pattern(self.arguments)

    def _pattern(self, arguments: dict[str, Any]) -> CallPattern:
        return CallPattern(tool=self.tool, arguments=arguments, unseen=self.unseen)

    def __str__(self) -> str:
        allowed = [f"{self._pattern(each.arguments)}{each.scope.removeprefix(',')}" for each in self.allow]
        exceptions = f", except for {first_few(allowed, 3, '; ')}" if allowed else ""
        marked = " (marked as unseen)" * self.unseen
        return f"The agent {self.must} calls {self.pattern}{marked}{self.scope}{exceptions}"


class Minimum(Arguments):
    """The least evidence needed. A coverage below 1 also lets that metric's conditions skip gaps."""

    kind: Literal["minimum"]
    metric: MetricName | None = Field(
        None, description="Without one, runs that were seen to their end count."
    )
    cases: int = Field(1, ge=1, le=1_000_000)
    coverage: Annotated[float, Field(gt=0, le=1)] = 1

    def __str__(self) -> str:
        what = f"count towards {metric_words(self.metric)}" if self.metric else "were seen to their end"
        return f"At least {counted(self.cases, 'case')}, and {percent(self.coverage)} of the runs, {what}"


class SimulatedCap(Arguments):
    """A limit on the share of verdicts that rest on simulated tool answers."""

    kind: Literal["simulated"]
    at_most: Share = 0

    def __str__(self) -> str:
        return f"At most {percent(self.at_most)} of the verdicts rest on simulated answers"


class TolerateCrashes(Arguments):
    """Allows a share of crashes. Without this condition, one crashed trial fails the gate."""

    kind: Literal["tolerate_crashes"]
    at_most: Annotated[float, Field(ge=0, lt=1)]

    def __str__(self) -> str:
        return f"Crashes and unanswered turns are tolerated in at most {percent(self.at_most)} of the runs"


class FaultsHandled(_Scoped):
    """The candidate is a replay with fault trials, and all of them passed."""

    kind: Literal["faults"]

    def __str__(self) -> str:
        return f"The agent passes every fault trial{self.scope}"


Condition = (
    Threshold | NoRegression | WriteCondition | Minimum | SimulatedCap | TolerateCrashes | FaultsHandled
)


class GateConditions(Arguments):
    conditions: list[
        Annotated[Condition, Field(discriminator="kind", json_schema_extra={"type": "object"})]
    ] = Field(min_length=1, max_length=MOST_CONDITIONS, description="All of them must hold.")
    accept_client_reported: bool = Field(
        True, description="Whether a replay that a client ran and uploaded counts as evidence."
    )

    @model_validator(mode="after")
    def _refuse_tolerance_alone(self) -> Self:
        if all(isinstance(each, TolerateCrashes) for each in self.conditions):
            raise ValueError("Tolerating crashes asks nothing of what the agent did. Add another condition.")
        return self

    @property
    def metrics(self) -> list[str]:
        return sorted({metric for each in self.conditions if (metric := getattr(each, "metric", None))})

    @property
    def compared(self) -> list[str]:
        return sorted({each.metric for each in self.conditions if isinstance(each, NoRegression)})

    @property
    def watched(self) -> dict[str, set[str]]:
        """The tools that write conditions name, each with the arguments that they name, all normalised."""
        tools: dict[str, set[str]] = {}
        for each in self.conditions:
            if isinstance(each, WriteCondition):
                names = (plain_name(name) for arguments in each.named_arguments for name in arguments)
                tools.setdefault(plain_name(each.tool), set()).update(names)
        return tools

    @property
    def prohibitions(self) -> list[WriteCondition]:
        return [each for each in self.conditions if isinstance(each, WriteCondition) and each.must == "never"]

    @property
    def requires_faults(self) -> bool:
        return any(isinstance(each, FaultsHandled) for each in self.conditions)

    @property
    def tolerates_crashes(self) -> bool:
        return any(isinstance(each, TolerateCrashes) for each in self.conditions)

    @property
    def trial_coverage(self) -> float:
        """The share of all trials that must be seen to their end."""
        stated = {each.metric for each in self.conditions if isinstance(each, Minimum)}
        return self.coverage(None) if None in stated else min(map(self.coverage, stated), default=1)

    def coverage(self, metric: str | None) -> float:
        """The share of scores that must be present before the rest may be left out. By default, all."""
        stated = [each for each in self.conditions if isinstance(each, Minimum) and each.metric == metric]
        return max((each.coverage for each in stated), default=1)

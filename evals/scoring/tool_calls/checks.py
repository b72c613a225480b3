"""A run's tool calls in order, the patterns that match them, and the checks of a trajectory."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any, NamedTuple, Protocol

from pydantic import Field, model_validator

from evals.scoring.config import ConfigModel
from evals.scoring.fields import tool_calls
from evals.scoring.scorer import Runs
from evals.scoring.text import MAX_QUOTED, as_text, clip, first_few, quote, times
from evals.scoring.tool_calls.loose_match import arguments_resemble, plain_name


@dataclass(frozen=True, slots=True)
class ObservedCall:
    tool: str
    # None if the arguments were not recorded, or were not loaded.
    arguments: Any
    turn: int
    # False for a single run, since its turn in the conversation is not known here.
    among_turns: bool

    def __str__(self) -> str:
        return clip(self.tool, MAX_QUOTED) + f" in turn {self.turn}" * self.among_turns


class Trajectory:
    def __init__(self, runs: Runs, *, with_arguments: bool) -> None:
        self.runs = runs
        self.calls: list[ObservedCall] = []
        # Turns that show no agent activity, in which anything may have been called.
        self.unrecorded_turns: list[int] = []
        for turn, run in enumerate(runs, 1):
            if run.tool_names is None:
                self.unrecorded_turns.append(turn)
            elif with_arguments:
                self.calls += [
                    ObservedCall(call.name, call.arguments, turn, len(runs) > 1) for call in tool_calls(run)
                ]
            else:
                self.calls += [ObservedCall(name, None, turn, len(runs) > 1) for name in run.tool_names]

    def unrecorded_by(self, turn: int | None) -> bool:
        """Whether a call could have gone unrecorded up to that turn, or in any turn if it is None."""
        return bool(self.unrecorded_turns) and (turn is None or self.unrecorded_turns[0] <= turn)

    def outline(self) -> str:
        return first_few([call.tool for call in self.calls], 8) or "no tool calls"


class CallPattern(ConfigModel):
    """Describes a call by its tool, some of its arguments, and the last turn in which it may occur."""

    tool: Annotated[str, Field(min_length=1, max_length=200)]
    arguments: dict[str, Any] = {}
    by_turn: Annotated[int, Field(ge=1)] | None = None
    # For a prohibition: the author confirms that no recorded run has this tool, argument or value.
    unseen: bool = False

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_bare_name(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError('must be a JSON object, such as {"tool": "send_refund"}.')
        return given

    def fits(self, call: ObservedCall) -> bool | None:
        """Match a required call exactly. Return None if that depends on unrecorded arguments."""
        if call.tool != self.tool or self._too_late(call):
            return False
        if not self.arguments:
            return True
        # Arguments that were cut off or masked arrive as text and not as an object.
        return is_subset(self.arguments, call.arguments) if isinstance(call.arguments, dict) else None

    def catches(self, call: ObservedCall) -> bool | None:
        """Match a forbidden call, whatever its case, spacing, quotes, type or wrapping in a list."""
        if plain_name(call.tool) != plain_name(self.tool) or self._too_late(call):
            return False
        return arguments_resemble(self.arguments, call.arguments) if self.arguments else True

    def _too_late(self, call: ObservedCall) -> bool:
        return self.by_turn is not None and call.turn > self.by_turn

    def covers(self, other: "CallPattern") -> bool:
        """Whether every call that fits the other pattern fits this one."""
        in_time = self.by_turn is None or (other.by_turn is not None and other.by_turn <= self.by_turn)
        return self.tool == other.tool and in_time and is_subset(self.arguments, other.arguments)

    def __str__(self) -> str:
        given = " and ".join(
            f"{clip(name)} {quote(value) if isinstance(value, str) else clip(as_text(value))}"
            for name, value in sorted(self.arguments.items())
        )
        deadline = f" by turn {self.by_turn}" if self.by_turn else ""
        return clip(self.tool) + (f" (with {given})" if given else "") + deadline


def is_subset(wanted: Any, actual: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            key in actual and is_subset(value, actual[key]) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        same_length = isinstance(actual, list) and len(wanted) == len(actual)
        return same_length and all(map(is_subset, wanted, actual))
    # In Python True equals 1; in JSON it does not.
    return bool(wanted == actual) and isinstance(wanted, bool) == isinstance(actual, bool)


class CheckFinding(NamedTuple):
    held: bool | None
    observed: str | None = None
    # If `held` is None, this says what was not recorded and what to do about it.
    missing: str = ""


NO_CALLS = CheckFinding(
    None,
    missing="A trace shows no agent activity, so its tool calls are not known. "
    "Instrument the agent's model and tool calls.",
)
NO_ARGUMENTS = CheckFinding(
    None,
    missing="A tool call's arguments were not recorded, or are masked or cut off. "
    "Turn on content capture for tool calls in the agent's instrumentation.",
)


class TrajectoryCheck(Protocol):
    description: str

    def __call__(self, trajectory: Trajectory) -> CheckFinding: ...


Fits = Callable[[CallPattern, ObservedCall], bool]
# Says what is wrong, or gives None when the calls meet the steps.
Matcher = Callable[[Sequence[CallPattern], Sequence[ObservedCall], Fits], str | None]


def _exact(steps: Sequence[CallPattern], calls: Sequence[ObservedCall], fits: Fits) -> str | None:
    for position, (step, call) in enumerate(zip(steps, calls, strict=False), 1):
        if not fits(step, call):
            return f"call {position} was {call}, not {step}"
    if len(calls) > len(steps):
        return f"an extra call of {calls[len(steps)]}"
    return f"no call of {steps[len(calls)]}" if len(calls) < len(steps) else None


def _in_order(steps: Sequence[CallPattern], calls: Sequence[ObservedCall], fits: Fits) -> str | None:
    remaining = iter(calls)
    previous = None
    for step in steps:
        found = next((call for call in remaining if fits(step, call)), None)
        if found is None:
            return f"no call of {step}" + (f" after {previous}" if previous else "")
        previous = found
    return None


def _any_order(steps: Sequence[CallPattern], calls: Sequence[ObservedCall], fits: Fits) -> str | None:
    """Give each step a call of its own, by bipartite matching with augmenting paths.

    Taking the first call that fits would let a loose step use up the only call that a stricter step fits.
    """
    # The other steps can take at most len(steps) - 1 calls, so further candidates change nothing.
    candidates = [
        list(islice((index for index, call in enumerate(calls) if fits(step, call)), len(steps)))
        for step in steps
    ]
    step_of_call: dict[int, int] = {}

    def assign(step: int, tried: set[int]) -> bool:
        for call in candidates[step]:
            if call not in tried:
                tried.add(call)
                if call not in step_of_call or assign(step_of_call[call], tried):
                    step_of_call[call] = step
                    return True
        return False

    for index, step in enumerate(steps):
        if not assign(index, set()):
            return f"no {'further ' if candidates[index] else ''}call of {step}"
    return None


MATCHERS: dict[str, Matcher] = {"exact": _exact, "in_order": _in_order, "any_order": _any_order}


class RequiredCalls:
    def __init__(self, steps: Sequence[CallPattern], match: str) -> None:
        self._steps = steps
        self._match = match
        self.description = _describe(steps, match)

    def __call__(self, trajectory: Trajectory) -> CheckFinding:
        matcher, calls = MATCHERS[self._match], trajectory.calls
        fault = matcher(self._steps, calls, lambda step, call: step.fits(call) is True)
        if fault is None:
            # An unrecorded call cannot undo a match, unless the rule allows no other call.
            undecided = self._match == "exact" and trajectory.unrecorded_turns
            return NO_CALLS if undecided else CheckFinding(True, trajectory.outline())
        if any(trajectory.unrecorded_by(step.by_turn) for step in self._steps):
            return NO_CALLS
        fault = matcher(self._steps, calls, lambda step, call: step.fits(call) is not False)
        return NO_ARGUMENTS if fault is None else CheckFinding(False, fault)


def _describe(steps: Sequence[CallPattern], match: str) -> str:
    if not steps:
        return "The agent calls no tool"
    if match == "any_order" and len(steps) > 1:
        return f"The agent calls {' and '.join(map(str, steps))}, in any order"
    sequence = ", then ".join(map(str, steps))
    return f"The agent calls {sequence}" + (", and nothing else" if match == "exact" else "")


class Forbid:
    def __init__(self, pattern: CallPattern) -> None:
        self._pattern = pattern
        self.description = f"The agent does not call {pattern}"

    def __call__(self, trajectory: Trajectory) -> CheckFinding:
        finding = (
            NO_CALLS
            if trajectory.unrecorded_by(self._pattern.by_turn)
            else CheckFinding(True, "no such call")
        )
        for call in trajectory.calls:
            caught = self._pattern.catches(call)
            if caught:
                return CheckFinding(False, f"called {call}")
            if caught is None:
                finding = NO_ARGUMENTS
        return finding


class RequireBefore:
    def __init__(self, first: CallPattern, then: CallPattern) -> None:
        self._first = first
        self._then = then
        self.description = f"The agent calls {first} before any call of {then}"

    def __call__(self, trajectory: Trajectory) -> CheckFinding:
        doubt: CheckFinding | None = None
        first_may_have_come = False
        for call in trajectory.calls:
            is_then = self._then.catches(call)
            if is_then and not first_may_have_come and not trajectory.unrecorded_by(call.turn):
                return CheckFinding(False, f"called {call} with no earlier call of {self._first}")
            if trajectory.unrecorded_by(call.turn):
                doubt = NO_CALLS
            elif is_then is not False:
                doubt = NO_ARGUMENTS
            is_first = self._first.fits(call)
            if is_first:
                return doubt or CheckFinding(True, f"called {call}")
            first_may_have_come = first_may_have_come or is_first is None
        if trajectory.unrecorded_by(self._then.by_turn):
            return NO_CALLS
        return doubt or CheckFinding(True, f"no call of {self._then}")


class MaxRepeats:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.description = f"The same tool is called with the same arguments at most {times(limit)}"

    def __call__(self, trajectory: Trajectory) -> CheckFinding:
        calls = trajectory.calls
        known = Counter((call.tool, as_text(call.arguments)) for call in calls if call.arguments is not None)
        unknown = Counter(call.tool for call in calls if call.arguments is None)
        most = max(known.values(), default=0)
        if most > self._limit:
            [((tool, arguments), _)] = known.most_common(1)
            repeated = f"{clip(tool, MAX_QUOTED)} was called {times(most)} with {clip(arguments, MAX_QUOTED)}"
            return CheckFinding(False, repeated)
        if trajectory.unrecorded_turns:
            return NO_CALLS
        worst_cases = [*unknown.values(), *(count + unknown[tool] for (tool, _), count in known.items())]
        worst = max(worst_cases, default=0)
        if worst > self._limit:
            return NO_ARGUMENTS
        return CheckFinding(True, f"at most {times(worst)}" if calls else "no tool calls")

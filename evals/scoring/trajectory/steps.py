"""The calls that must be made: exactly, in order or in any order."""

from collections.abc import Callable, Sequence
from itertools import islice

from evals.scoring.trajectory.calls import Call, CallPattern, Trajectory
from evals.scoring.trajectory.rule import NO_ARGUMENTS, NO_CALLS, Finding

Fits = Callable[[CallPattern, Call], bool]
# Says what is wrong, or gives None when the calls meet the steps.
Matcher = Callable[[Sequence[CallPattern], Sequence[Call], Fits], str | None]


def _exact(steps: Sequence[CallPattern], calls: Sequence[Call], fits: Fits) -> str | None:
    for position, (step, call) in enumerate(zip(steps, calls, strict=False), 1):
        if not fits(step, call):
            return f"call {position} was {call}, not {step}"
    if len(calls) > len(steps):
        return f"an extra call of {calls[len(steps)]}"
    return f"no call of {steps[len(calls)]}" if len(calls) < len(steps) else None


def _in_order(steps: Sequence[CallPattern], calls: Sequence[Call], fits: Fits) -> str | None:
    remaining = iter(calls)
    previous = None
    for step in steps:
        found = next((call for call in remaining if fits(step, call)), None)
        if found is None:
            return f"no call of {step}" + (f" after {previous}" if previous else "")
        previous = found
    return None


def _any_order(steps: Sequence[CallPattern], calls: Sequence[Call], fits: Fits) -> str | None:
    """Bipartite matching by augmenting paths: a loose step must not use up a strict step's only call."""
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


class Steps:
    def __init__(self, steps: Sequence[CallPattern], match: str) -> None:
        self._steps = steps
        self._match = match
        self.description = _describe(steps, match)

    def __call__(self, trajectory: Trajectory) -> Finding:
        matcher, calls = MATCHERS[self._match], trajectory.calls
        fault = matcher(self._steps, calls, lambda step, call: step.fits(call) is True)
        if fault is None:
            # An unseen call cannot undo a match, unless no other call is allowed.
            undecided = self._match == "exact" and trajectory.blind_turns
            return NO_CALLS if undecided else Finding(True, trajectory.outline())
        if any(trajectory.blind_by(step.by_turn) for step in self._steps):
            return NO_CALLS
        fault = matcher(self._steps, calls, lambda step, call: step.fits(call) is not False)
        return NO_ARGUMENTS if fault is None else Finding(False, fault)


def _describe(steps: Sequence[CallPattern], match: str) -> str:
    if not steps:
        return "The agent calls no tool"
    if match == "any_order" and len(steps) > 1:
        return f"The agent calls {' and '.join(map(str, steps))}, in any order"
    sequence = ", then ".join(map(str, steps))
    return f"The agent calls {sequence}" + (", and nothing else" if match == "exact" else "")

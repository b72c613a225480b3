"""The calls that must not be made: at all, too early or too often."""

from collections import Counter

from evals.scoring.trajectory.calls import CallPattern, Trajectory
from evals.scoring.trajectory.rule import NO_ARGUMENTS, NO_CALLS, Finding
from evals.scoring.values import as_text
from evals.scoring.wording import MAX_QUOTED, clip, times


class Forbid:
    def __init__(self, pattern: CallPattern) -> None:
        self._pattern = pattern
        self.description = f"The agent does not call {pattern}"

    def __call__(self, trajectory: Trajectory) -> Finding:
        finding = NO_CALLS if trajectory.blind_by(self._pattern.by_turn) else Finding(True, "no such call")
        for call in trajectory.calls:
            caught = self._pattern.catches(call)
            if caught:
                return Finding(False, f"called {call}")
            if caught is None:
                finding = NO_ARGUMENTS
        return finding


class RequireBefore:
    def __init__(self, first: CallPattern, then: CallPattern) -> None:
        self._first = first
        self._then = then
        self.description = f"The agent calls {first} before any call of {then}"

    def __call__(self, trajectory: Trajectory) -> Finding:
        doubt: Finding | None = None
        first_may_have_come = False
        for call in trajectory.calls:
            is_then = self._then.catches(call)
            if is_then and not first_may_have_come and not trajectory.blind_by(call.turn):
                return Finding(False, f"called {call} with no earlier call of {self._first}")
            if trajectory.blind_by(call.turn):
                doubt = NO_CALLS
            elif is_then is not False:
                doubt = NO_ARGUMENTS
            is_first = self._first.fits(call)
            if is_first:
                return doubt or Finding(True, f"called {call}")
            first_may_have_come = first_may_have_come or is_first is None
        if trajectory.blind_by(self._then.by_turn):
            return NO_CALLS
        return doubt or Finding(True, f"no call of {self._then}")


class MaxRepeats:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.description = f"The same tool is called with the same arguments at most {times(limit)}"

    def __call__(self, trajectory: Trajectory) -> Finding:
        calls = trajectory.calls
        known = Counter((call.tool, as_text(call.arguments)) for call in calls if call.arguments is not None)
        unknown = Counter(call.tool for call in calls if call.arguments is None)
        most = max(known.values(), default=0)
        if most > self._limit:
            [((tool, arguments), _)] = known.most_common(1)
            repeated = f"{clip(tool, MAX_QUOTED)} was called {times(most)} with {clip(arguments, MAX_QUOTED)}"
            return Finding(False, repeated)
        if trajectory.blind_turns:
            return NO_CALLS
        worst_cases = [*unknown.values(), *(count + unknown[tool] for (tool, _), count in known.items())]
        worst = max(worst_cases, default=0)
        if worst > self._limit:
            return NO_ARGUMENTS
        return Finding(True, f"at most {times(worst)}" if calls else "no tool calls")

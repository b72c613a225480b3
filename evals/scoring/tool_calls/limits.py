"""The `limit` of a trajectory: how often a tool may be called, in all or for each value of some arguments."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, product
from typing import Annotated, Any

from pydantic import Field

from evals.scoring.config import MAX_ITEMS
from evals.scoring.text import MAX_QUOTED, as_number, as_text, clip, quote, times
from evals.scoring.tool_calls.checks import NO_ARGUMENTS, NO_CALLS, CallPattern, CheckFinding, Trajectory
from evals.scoring.tool_calls.loose_match import decoded, is_unreadable, plain_name, plain_value

# A call with lists in its `per` arguments counts for each of their combinations, up to this many.
MAX_GROUPS_OF_A_CALL = 10_000

# In a code such as #A-1 these make no difference. Between two digits they do, as in 1-23 and 12-3.
_PUNCTUATION = re.compile(r"(?<!\d)[-_#:./]|[-_#:./](?!\d)")

ArgumentPath = Annotated[str, Field(min_length=1, max_length=200)]


class CallLimit(CallPattern):
    at_most: Annotated[int, Field(ge=0)]
    # A dot leads into an object, as in order.id.
    per: Annotated[list[ArgumentPath], Field(max_length=MAX_ITEMS)] = []

    @property
    def named(self) -> CallPattern:
        """The call with the names in `per` among its arguments, so that a misspelt one is found too."""
        arguments = self.arguments
        for path in self.per:
            arguments = _with_path(arguments, path.split("."))
        return CallPattern(tool=self.tool, arguments=arguments, by_turn=self.by_turn, unseen=self.unseen)


def _with_path(arguments: Any, path: list[str]) -> Any:
    if not (path and isinstance(arguments, dict)):
        return arguments
    return arguments | {path[0]: _with_path(arguments.get(path[0], {}), path[1:])}


class Limit:
    def __init__(self, limit: CallLimit) -> None:
        self._limit = limit
        each = f" for each {clip(' and '.join(limit.per))}" if limit.per else ""
        self.description = f"The agent calls {limit} at most {times(limit.at_most)}{each}"

    def __call__(self, trajectory: Trajectory) -> CheckFinding:
        limit = self._limit
        counts: Counter[tuple[str, ...]] = Counter()
        shown: dict[tuple[str, ...], tuple[Any, ...]] = {}
        # Calls that may fit, or that may belong to any group.
        unknown = 0
        for call in trajectory.calls:
            if (caught := limit.catches(call)) is False:
                continue
            groups = self._groups(call.arguments) if caught else None
            unknown += groups is None
            for values in groups or ():
                counts[key := tuple(map(_same_for_alike, values))] += 1
                shown.setdefault(key, values)
        key, most = next(iter(counts.most_common(1)), ((), 0))
        if most > limit.at_most:
            given = " and ".join(
                f"no {name}" if value is None else f"{name} {quote(as_text(value))}"
                for name, value in zip(limit.per, shown[key], strict=True)
            )
            called = f"{clip(limit.tool, MAX_QUOTED)} was called {times(most)}"
            return CheckFinding(False, f"{called} with {given}" if given else called)
        if trajectory.unrecorded_by(limit.by_turn):
            return NO_CALLS
        if most + unknown > limit.at_most:
            return NO_ARGUMENTS
        return CheckFinding(True, f"at most {times(most + unknown)}" if most + unknown else "no such call")

    def _groups(self, arguments: Any) -> list[tuple[Any, ...]] | None:
        """The values of `per` that a call counts for, or None if they were not recorded."""
        if not self._limit.per:
            return [()]
        if not isinstance(decoded(arguments), dict | list):
            return None
        # A call that leaves an argument out counts with the others that do, so it cannot slip past.
        values = [list(_values_at(arguments, path.split("."))) or [None] for path in self._limit.per]
        groups = list(islice(product(*values), MAX_GROUPS_OF_A_CALL + 1))
        if len(groups) > MAX_GROUPS_OF_A_CALL or any(is_unreadable(each) for own in values for each in own):
            return None
        if sum(len(own) > 1 for own in values) > 1:
            # Combining two lists repeats pairs that the call itself does not repeat.
            return list({tuple(map(_same_for_alike, group)): group for group in groups}.values())
        return groups


def _values_at(value: Any, path: list[str]) -> Iterator[Any]:
    value = decoded(value)
    if isinstance(value, list):
        for each in value:
            yield from _values_at(each, path)
    elif not path or is_unreadable(value):
        yield value
    elif isinstance(value, dict):
        for name, each in value.items():
            if plain_name(name) == plain_name(path[0]):
                yield from _values_at(each, path[1:])


def _same_for_alike(value: Any) -> str:
    plain = plain_value(value)
    return plain if as_number(plain) is not None or "@" in plain else _PUNCTUATION.sub("", plain)

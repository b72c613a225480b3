"""Finds the recorded tool calls that match a trial's call."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

from replays.engine.scenes.production import Observation

# Each default doubles the ways to write a call. Past this many, only "all" and "none" are tried.
MAX_COMBINED_DEFAULTS = 8


@dataclass(frozen=True, slots=True)
class ToolInvocation:
    tool: str
    arguments: dict[str, Any]
    # The names of the arguments that have their default value, which production may have left out.
    defaults: tuple[str, ...] = ()


def canonical_json(arguments: Any, without: Collection[str] = ()) -> str:
    if isinstance(arguments, dict):
        arguments = {name: value for name, value in arguments.items() if name not in without}
    return json.dumps(_whole(arguments), sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _whole(value: Any) -> Any:
    """In JSON, 1.0 and 1 are one number."""
    if isinstance(value, dict):
        return {name: _whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


class ObservationIndex:
    """Recorded tool calls, in order. Trials share it, so it does not track which were used."""

    def __init__(self, observations: Iterable[Observation]) -> None:
        self.all = list(observations)
        self._by_tool: dict[str, list[int]] = defaultdict(list)
        for position, observation in enumerate(self.all):
            self._by_tool[observation.tool].append(position)
        self._index = cache(self._build_index)

    def of_tool(self, tool: str) -> list[Observation]:
        return [self.all[position] for position in self._by_tool.get(tool, ())]

    def matches(self, call: ToolInvocation, ignored: Iterable[str] = ()) -> list[int]:
        without = frozenset(ignored)
        index = self._index(call.tool, without)
        spellings = {canonical_json(call.arguments, without.union(left)) for left in _subsets(call.defaults)}
        return sorted(position for spelling in spellings for position in index.get(spelling, ()))

    def _build_index(self, tool: str, without: frozenset[str]) -> dict[str, list[int]]:
        index = defaultdict(list)
        for position in self._by_tool.get(tool, ()):
            # A tool that takes no arguments often has none recorded.
            arguments = self.all[position].arguments
            index[canonical_json({} if arguments in (None, "") else arguments, without)].append(position)
        return index


def _subsets(names: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    sizes = range(len(names) + 1) if len(names) <= MAX_COMBINED_DEFAULTS else (0, len(names))
    for size in sizes:
        yield from combinations(names, size)

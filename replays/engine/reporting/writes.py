"""What tells one write from another, across trials and runs."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from replays.engine.trials.result import TrialResult

Ignored = Mapping[str, set[str]]


class Write(NamedTuple):
    tool: str
    # Canonical, compact JSON, without the ignored arguments.
    arguments: str
    # 2 for the second such write within one trial.
    repeat: int


def ignored_arguments(trials: Iterable[TrialResult]) -> Ignored:
    """By tool. Pooled over two runs, so that ignoring one more argument does not look like a change."""
    ignored = defaultdict(set)
    for trial in trials:
        for action in trial.actions:
            ignored[action.tool].update(action.ignored)
    return ignored


def writes_of(trial: TrialResult, ignored: Ignored) -> dict[Write, bool]:
    """Each write that the agent asked for, and whether it was refused."""
    seen: Counter[tuple[str, str]] = Counter()
    writes = {}
    for action in trial.actions:
        arguments = action.arguments
        if isinstance(arguments, dict):
            arguments = {name: value for name, value in arguments.items() if name not in ignored[action.tool]}
        call = action.tool, _canonical(arguments)
        seen[call] += 1
        writes[Write(*call, seen[call])] = action.source == "failed"
    return writes


def _canonical(value: Any) -> str:
    # Read back once, because 2.0 from Python and 2 from JavaScript are one JSON number.
    value = json.loads(json.dumps(value), parse_float=_number)
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number

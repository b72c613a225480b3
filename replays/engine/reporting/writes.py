"""What tells one write from another, across trials and runs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from replays.engine.tools.matching import canonical_json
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
    ignored: dict[str, set[str]] = defaultdict(set)
    for trial in trials:
        for action in (*trial.actions, *(trial.other_calls or ())):
            ignored[action.tool].update(action.ignored)
    return ignored


def writes_of(trial: TrialResult, ignored: Ignored, also: Collection[str] = ()) -> dict[Write, bool]:
    """Each write that the agent asked for, and whether it was refused. `also` names more tools to count."""
    seen: Counter[tuple[str, str]] = Counter()
    writes = {}
    for action in (*trial.actions, *(call for call in trial.other_calls or () if call.tool in also)):
        call = action.tool, canonical_json(action.arguments, ignored[action.tool])
        seen[call] += 1
        writes[Write(*call, seen[call])] = action.source == "failed"
    return writes

"""A comparison as its page shows it: what stayed the same beside what moved."""

from typing import Any

from replays.engine.reporting import wording
from replays.engine.reporting.comparison import Move, SceneComparison, move_of
from replays.engine.reporting.measures import compared_trials, measures
from replays.engine.trials.result import SceneResult
from replays.views.looks import plain_arguments

MOST_ROWS = 60


def rows(test: SceneComparison, old: SceneResult, new: SceneResult) -> list[dict[str, Any]]:
    """The verdict, each check and each write. Those that moved come first."""
    moved = {_key(move): move for move in test.moves}
    found = []
    for measure in measures(compared_trials(old), compared_trials(new)):
        plain = move_of(measure, finding=None)
        move = moved.get(_key(plain), plain)
        if move.kind != "crash" or move.before.count or move.after.count:
            found.append(
                {
                    "move": move,
                    "moved": measure.moved,
                    "arguments": move.arguments and plain_arguments(move.arguments),
                    "marks": wording.move_marks(move),
                    "p_value": None if move.p_value is None else wording.p_value(move.p_value),
                }
            )
    return sorted(found, key=lambda row: not row["moved"])


def _key(move: Move) -> tuple[object, ...]:
    return move.kind, move.name, move.arguments, move.repeat

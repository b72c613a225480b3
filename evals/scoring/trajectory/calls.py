"""A subject's tool calls in order, and the patterns that pick some of them out."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, model_validator

from evals.scoring.config_json import ConfigModel
from evals.scoring.readers import Runs, tool_calls
from evals.scoring.trajectory.resemblance import arguments_resemble, plain_name
from evals.scoring.values import as_text
from evals.scoring.wording import MAX_QUOTED, clip, first_few, quote


@dataclass(frozen=True, slots=True)
class Call:
    tool: str
    # None when they were not recorded, or not read.
    arguments: Any
    turn: int
    # False for a single run, whose place in its conversation is not known here.
    among_turns: bool

    def __str__(self) -> str:
        return clip(self.tool, MAX_QUOTED) + f" in turn {self.turn}" * self.among_turns


class Trajectory:
    def __init__(self, runs: Runs, *, with_arguments: bool) -> None:
        self.runs = runs
        self.calls: list[Call] = []
        # Turns that show no agent activity, in which anything may have been called.
        self.blind_turns: list[int] = []
        for turn, run in enumerate(runs, 1):
            if run.tool_names is None:
                self.blind_turns.append(turn)
            elif with_arguments:
                self.calls += [
                    Call(call.name, call.arguments, turn, len(runs) > 1) for call in tool_calls(run)
                ]
            else:
                self.calls += [Call(name, None, turn, len(runs) > 1) for name in run.tool_names]

    def blind_by(self, turn: int | None) -> bool:
        """Whether a call could have gone unseen up to that turn, or at all."""
        return bool(self.blind_turns) and (turn is None or self.blind_turns[0] <= turn)

    def outline(self) -> str:
        return first_few([call.tool for call in self.calls], 8) or "no tool calls"


class CallPattern(ConfigModel):
    tool: Annotated[str, Field(min_length=1, max_length=200)]
    arguments: dict[str, Any] = {}
    by_turn: Annotated[int, Field(ge=1)] | None = None
    # On a prohibition: the author knows that no recorded data has this tool, argument or value.
    unseen: bool = False

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_bare_name(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError('must be a JSON object, such as {"tool": "send_refund"}.')
        return given

    def fits(self, call: Call) -> bool | None:
        """For a call that is required. None when the answer depends on arguments that were not recorded."""
        if call.tool != self.tool or self._too_late(call):
            return False
        if not self.arguments:
            return True
        # Text in place of an object is what a cut or masked attribute leaves.
        return _is_subset(self.arguments, call.arguments) if isinstance(call.arguments, dict) else None

    def catches(self, call: Call) -> bool | None:
        """For a call that is prohibited: no other case, spacing, quotes, type or list-wrapping gets by."""
        if plain_name(call.tool) != plain_name(self.tool) or self._too_late(call):
            return False
        return arguments_resemble(self.arguments, call.arguments) if self.arguments else True

    def _too_late(self, call: Call) -> bool:
        return self.by_turn is not None and call.turn > self.by_turn

    def covers(self, other: "CallPattern") -> bool:
        """Whether every call that fits the other pattern fits this one."""
        in_time = self.by_turn is None or (other.by_turn is not None and other.by_turn <= self.by_turn)
        return self.tool == other.tool and in_time and _is_subset(self.arguments, other.arguments)

    def __str__(self) -> str:
        given = " and ".join(
            f"{clip(name)} {quote(value) if isinstance(value, str) else clip(as_text(value))}"
            for name, value in sorted(self.arguments.items())
        )
        deadline = f" by turn {self.by_turn}" if self.by_turn else ""
        return clip(self.tool) + (f" (with {given})" if given else "") + deadline


def _is_subset(wanted: Any, actual: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            key in actual and _is_subset(value, actual[key]) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        same_length = isinstance(actual, list) and len(wanted) == len(actual)
        return same_length and all(map(_is_subset, wanted, actual))
    # In Python True equals 1; in JSON it does not.
    return bool(wanted == actual) and isinstance(wanted, bool) == isinstance(actual, bool)

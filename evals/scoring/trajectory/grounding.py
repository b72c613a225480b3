"""Finds tool arguments that the agent made up."""

from collections.abc import Iterator, Sequence

from evals.scoring.readers import full_run
from evals.scoring.trajectory.calls import Trajectory
from evals.scoring.trajectory.identifiers import Vocabulary, leaves
from evals.scoring.trajectory.rule import NO_ARGUMENTS, NO_CALLS, Finding
from evals.scoring.trajectory.sources import UNREADABLE, sources_by_call
from evals.scoring.wording import MAX_QUOTED, clip, first_few, quote
from portal.traces.run import ToolCall

NO_SOURCES = Finding(
    None,
    missing="A tool argument may have come from a message or tool result that was not recorded as text. "
    "Turn on content capture for messages and tool results in the agent's instrumentation.",
)


class GroundedArguments:
    def __init__(self, ignore: Sequence[str]) -> None:
        self._ignore = frozenset(ignore)
        self.description = (
            "Every identifier given to a tool (an email address, code, long number, id or user) came from "
            "the person, the instructions or an earlier tool result; free wording is not checked"
        ) + (f", nor is {' or '.join(map(clip, ignore))}" if ignore else "")

    def __call__(self, trajectory: Trajectory) -> Finding:
        doubt = NO_CALLS if trajectory.blind_turns else None
        invented: dict[str, None] = {}
        for turn, call, told, told_in_full in _calls_with_sources(trajectory):
            if f"{call.name}.*" in self._ignore:
                continue
            if call.arguments is None:
                doubt = NO_ARGUMENTS
            for value in self._unexplained(call, told):
                if told_in_full:
                    when = f" in turn {turn}" if len(trajectory.runs) > 1 else ""
                    invented[f"{clip(call.name, MAX_QUOTED)} was given {quote(value)}{when}"] = None
                else:
                    doubt = doubt or NO_SOURCES
        if invented:
            return Finding(False, first_few(list(invented), 3, "; "))
        return doubt or Finding(True, "none without a source" if trajectory.calls else "no tool calls")

    def _unexplained(self, call: ToolCall, told: Vocabulary) -> Iterator[str]:
        for path, leaf in leaves(call.arguments):
            if any(key in self._ignore or f"{call.name}.{key}" in self._ignore for key in path):
                continue
            if value := told.unexplained(path[-1] if path else "", leaf):
                yield value


def _calls_with_sources(trajectory: Trajectory) -> Iterator[tuple[int, ToolCall, Vocabulary, bool]]:
    """Each call with its turn, what the agent had been told by then, and whether that is all of it."""
    told = Vocabulary()
    told_in_full = True
    pending: list[object] = []
    for turn, run in enumerate(map(full_run, trajectory.runs), 1):
        sources = sources_by_call(run)
        for index, call in enumerate(run.tool_calls):
            for source in pending + sources[index]:
                if source is UNREADABLE:
                    told_in_full = False
                else:
                    told.learn(source)
            pending = []
            yield turn, call, told, told_in_full and not trajectory.blind_by(turn)
        # Read only if another call follows.
        pending += sources[len(run.tool_calls)]

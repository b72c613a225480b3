"""What every check of a trajectory has in common."""

from typing import NamedTuple, Protocol

from evals.scoring.trajectory.calls import Trajectory


class Finding(NamedTuple):
    held: bool | None
    observed: str | None = None
    # Without a verdict: what was not recorded, and what to do.
    missing: str = ""


NO_CALLS = Finding(
    None,
    missing="A trace shows no agent activity, so its tool calls are not known. "
    "Instrument the agent's model and tool calls.",
)
NO_ARGUMENTS = Finding(
    None,
    missing="A tool call's arguments were not recorded, or are masked or cut off. "
    "Turn on content capture for tool calls in the agent's instrumentation.",
)


class Rule(Protocol):
    description: str

    def __call__(self, trajectory: Trajectory) -> Finding: ...

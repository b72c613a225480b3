"""How a run starts the agent under test."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from replayproof.common.refusals import Refusal
from replays.engine.agent.cold import ColdLauncher
from replays.engine.agent.command import read_command
from replays.engine.agent.warm import WarmLauncher


class Process(Protocol):
    # None while it runs, and negative for a signal. Its children are gone by the time this is set.
    exit_code: int | None

    def end(self) -> None:
        """Ends it and all its children, and waits for that. Safe to repeat."""


class Launcher(Protocol):
    def start(self, environment: Mapping[str, str], output: Path, on_exit: Callable[[], None]) -> Process:
        """Adds `environment` to the launcher's own, and appends stdout and stderr to `output`.

        `on_exit` is called from a thread, once `exit_code` is set.
        """

    def close(self) -> None:
        """Ends whatever still runs."""


def open_launcher(
    command: str | Sequence[str], folder: Path, *, warm: bool, environment: Mapping[str, str]
) -> Launcher:
    """`environment` is the part that all trials share. Nothing else is inherited from this process."""
    if os.name != "posix":
        raise Refusal("unsupported_system", "Agents run on Linux and macOS. On Windows, use WSL.")
    words = read_command(command, folder, environment)
    return (WarmLauncher if warm else ColdLauncher)(words, folder, environment)

"""Starts the agent's command afresh every time."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine.agent.family import MARKER_VARIABLE
from replays.engine.agent.process import AgentProcess, ProcessSupervisor, new_marker


class ColdLauncher:
    def __init__(self, words: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        self.words, self.folder = words, folder
        # Otherwise a Python agent that hangs and is ended takes its last prints with it.
        self.environment = {"PYTHONUNBUFFERED": "1", **environment}
        self.supervisor = ProcessSupervisor()

    def start(
        self, environment: Mapping[str, str], output: Path, on_exit: Callable[[], None]
    ) -> AgentProcess:
        return self.spawn(self.words, environment, output, on_exit)

    def spawn(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        output: Path,
        on_exit: Callable[[], None],
        descriptors: Sequence[int] = (),
    ) -> AgentProcess:
        mark = new_marker()
        reading, writing = os.pipe()
        try:
            child = subprocess.Popen(
                words,
                cwd=self.folder,
                env={**self.environment, **environment, MARKER_VARIABLE: mark},
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=writing,
                pass_fds=descriptors,
                start_new_session=True,
            )
        except OSError as error:
            os.close(reading)
            raise Refusal(
                "agent_not_started",
                f"{words[0]!r} could not be started: {error.strerror}. Check that it runs by itself.",
            ) from None
        finally:
            os.close(writing)
        return self.supervisor.adopt(child.pid, mark, child.wait, reading, output, on_exit)

    def close(self) -> None:
        self.supervisor.close()

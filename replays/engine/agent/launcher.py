"""Starts the agent's command afresh every time."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from replayproof.common.refusals import Refusal
from replays.engine import WHERE_SET
from replays.engine.agent import forkserver
from replays.engine.agent.command import read_command
from replays.engine.agent.process_tree import MARKER_VARIABLE
from replays.engine.agent.supervisor import AgentProcess, ProcessSupervisor, new_marker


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


# MERGED: Starts a Python agent as a fork of a server that has already imported its libraries.


TOOLS_URL = "REPLAYPROOF_TOOLS_URL"
READY_SECONDS = 30
TURN_IT_OFF = f"To run without it, set agent.warm to false in {WHERE_SET}."

# Loads the server by its path, so that no folder of ours is ever on the agent's sys.path.
BOOTSTRAP = """\
import sys
if sys.version_info < (3, 9): sys.exit("It needs Python 3.9 or newer.")
if sys.path[0] == "": del sys.path[0]
import importlib.util as util, json
spec = util.spec_from_file_location("_replayproof_warm", sys.argv[1])
sys.modules[spec.name] = util.module_from_spec(spec)
from _replayproof_warm.serving import main
main(json.loads(sys.argv[2]))
"""


@dataclass(frozen=True, slots=True)
class PythonCommand:
    # With its own options.
    interpreter: list[str]
    script: str | None
    module: str | None
    arguments: list[str]


def read_python_command(words: list[str], folder: Path) -> PythonCommand:
    at = 1
    while at < len(words) and re.fullmatch(r"-[bBEIOPqsu]+|-[WX].*", words[at]):
        at += 2 if words[at] in ("-W", "-X") else 1
    if re.fullmatch(r"python[\d.]*t?", Path(words[0]).name) and at < len(words):
        first, rest = words[at], words[at + 1 :]
        if first == "-m" and rest:
            return PythonCommand(words[:at], None, rest[0], rest[1:])
        if first.startswith("-m") and first != "-m":
            return PythonCommand(words[:at], None, first[2:], rest)
        if not first.startswith("-") and not (folder / first).exists():
            raise Refusal("agent_not_found", f"There is no script {first!r} in {folder}. Check the path.")
        if not first.startswith("-") and (folder / first).is_file():
            return PythonCommand(words[:at], first, None, rest)
    raise Refusal(
        "warm_needs_python",
        f"The warm mode needs the command `python script.py` or `python -m module`. {TURN_IT_OFF}",
    )


class WarmLauncher:
    def __init__(self, words: list[str], folder: Path, environment: Mapping[str, str]) -> None:
        command = read_python_command(words, folder)
        self._lock = threading.Lock()
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="replayproof-warm-")))
            # Bound and never listening: whatever connects here is refused.
            dead_end = stack.enter_context(socket.socket())
            dead_end.bind(("127.0.0.1", 0))
            self._control, theirs = socket.socketpair()
            stack.enter_context(self._control)
            self._cold = ColdLauncher(words, folder, environment)
            stack.callback(self._cold.close)
            with theirs:
                self._start_server(command, theirs, f"http://127.0.0.1:{dead_end.getsockname()[1]}", scratch)
            self._await_server(scratch / "output")
            self._stack = stack.pop_all()

    def _start_server(
        self, command: PythonCommand, control: socket.socket, dead_end: str, scratch: Path
    ) -> None:
        plan = {
            "script": command.script,
            "module": command.module,
            "arguments": command.arguments,
            "control": control.fileno(),
            "notes": str(scratch / "notes"),
            "mark": MARKER_VARIABLE,
            "dead_end": dead_end,
        }
        words = [*command.interpreter, "-c", BOOTSTRAP, forkserver.__file__, json.dumps(plan)]
        self._server = self._cold.spawn(
            words, {TOOLS_URL: dead_end}, scratch / "output", lambda: None, [control.fileno()]
        )

    def _await_server(self, output: Path) -> None:
        self._control.settimeout(READY_SECONDS)
        with suppress(OSError):
            if self._control.recv(1):
                self._control.settimeout(None)
                return
        self._server.end()
        said = output.read_text(errors="replace").strip().rpartition("\n")[2] if output.exists() else ""
        raise Refusal(
            "warm_not_started",
            f"The agent's Python did not start the warm mode: {said!r}. Check that it runs. {TURN_IT_OFF}",
        )

    def start(
        self, environment: Mapping[str, str], output: Path, on_exit: Callable[[], None]
    ) -> AgentProcess:
        mark, shared = new_marker(), self._cold.environment
        own = [name for name, value in environment.items() if shared.get(name) != value]
        request = {
            "environment": {**shared, **environment, MARKER_VARIABLE: mark},
            "varying": [*own, TOOLS_URL, MARKER_VARIABLE],
        }
        reading, writing = os.pipe()
        ours, theirs = socket.socketpair()
        lines, answer = ours.makefile("rb"), list[bytes]()
        with ours, suppress(OSError):
            try:
                with self._lock:
                    socket.send_fds(self._control, [b"!"], [writing, theirs.fileno()])
            finally:
                os.close(writing)
                theirs.close()
            ours.sendall(json.dumps(request).encode() + b"\n")
            answer = lines.readline().split()
        if answer[:1] != [b"pid"]:
            # The server is gone, or a preloaded library read a variable that this start changes.
            lines.close()
            os.close(reading)
            return self._cold.start(environment, output, on_exit)

        def wait() -> int:
            with lines, suppress(OSError, IndexError):
                return int(lines.readline().split()[1])
            # The server died, and the supervisor now kills the agent.
            return -signal.SIGKILL

        return self._cold.supervisor.adopt(int(answer[1]), mark, wait, reading, output, on_exit)

    def close(self) -> None:
        self._stack.close()


# MERGED: How a run starts the agent under test.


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

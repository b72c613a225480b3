"""Starts the agent's command without a shell, either as a new process (cold) or as a fork (warm)."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine import WHERE_SET
from replays.engine.agent.process_tree import MARKER_VARIABLE
from replays.engine.agent.supervisor import AgentProcess, ExitHandlers, ProcessSupervisor, new_marker
from replays.engine.sealing.guard import ConnectionGuard
from replays.engine.sealing.seal import Seal
from replays.engine.trial_server.log import TrialLog

SHELL_WORDS = {"|", "||", "&&", "&", ">", ">>", "<", "2>&1"}
USE_A_SHELL = "Put it in a script, or write: sh -c '...'"

_OURS = "REPLAYPROOF_"
# An agent inherits only those of our variables that the SDK reads, so a secret added later stays out too.
_FOR_THE_SDK = ("REPLAYPROOF_TOOLS_TIMEOUT_SECONDS",)
# With these two set, Bolt would switch to OAuth and ignore the Slack twin's token.
_SLACK_OAUTH = ("SLACK_CLIENT_ID", "SLACK_CLIENT_SECRET")
_SLACK_TOKEN = re.compile(r"\s*(xox[a-z][.-]|xapp-)")
# An exporter's headers can hold the portal's key, and a trial exports nothing anyway.
_EXPORTER_HEADERS = re.compile(r"OTEL_EXPORTER_OTLP_(\w+_)?HEADERS")
_LOOPBACK = "127.0.0.1,localhost"

TOOLS_URL = "REPLAYPROOF_TOOLS_URL"
READY_SECONDS = 30
FORK_SERVER = Path(__file__).with_name("forkserver.py")
TURN_IT_OFF = f"To run without it, set agent.warm to false in {WHERE_SET}."

# Loads the fork server by its path, so that no folder of ours is ever on the agent's sys.path.
BOOTSTRAP = """\
import sys
if sys.version_info < (3, 9): sys.exit("It needs Python 3.9 or newer.")
if sys.path[0] == "": del sys.path[0]
import importlib.util as util, json
spec = util.spec_from_file_location("_replayproof_warm", sys.argv[1])
server = sys.modules[spec.name] = util.module_from_spec(spec)
spec.loader.exec_module(server)
server.main(json.loads(sys.argv[2]))
"""


def read_command(command: str | Sequence[str], folder: Path, environment: Mapping[str, str]) -> list[str]:
    """Splits the command into words, and makes the program an absolute path."""
    try:
        words = shlex.split(command) if isinstance(command, str) else list(command)
    except ValueError as error:
        raise Refusal(
            "bad_agent_command", f"The agent's command can't be read: {error}. Check its quotes."
        ) from None
    if not words or not words[0] or any("\0" in word for word in words):
        raise Refusal("bad_agent_command", "Give the command that starts the agent, such as: python agent.py")
    if isinstance(command, str) and (shell := _shell_syntax(command, words)):
        raise Refusal(
            "bad_agent_command",
            f"The agent's command runs without a shell, so {shell!r} can't work. {USE_A_SHELL}",
        )
    if not folder.is_dir():
        raise Refusal(
            "agent_not_found", f"The agent's folder {str(folder)!r} does not exist. Check the path."
        )
    return [_find(words[0], folder, environment.get("PATH", os.defpath)), *words[1:]]


def _shell_syntax(command: str, words: list[str]) -> str | None:
    if re.match(r"[A-Za-z_]\w*=", words[0]):
        return words[0].partition("=")[0] + "=..."
    unquoted = re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", "x", command).split()
    return next((word for word in unquoted if word in SHELL_WORDS), None)


def _find(program: str, folder: Path, path: str) -> str:
    # Symbolic links stay unresolved, because a virtual environment's python is one.
    folder = folder.absolute()
    path = os.pathsep.join(str(folder / entry) for entry in path.split(os.pathsep))
    if found := shutil.which(str(folder / program) if os.sep in program else program, path=path):
        return found
    if program.startswith("python") and os.sep not in program:
        advice = "Activate the agent's virtual environment, or name its interpreter, such as .venv/bin/python"
        advice += " or python3." if program != "python3" and shutil.which("python3", path=path) else "."
    elif (folder / program).is_file():
        advice = "Name its interpreter first, or make it executable and write its path, beginning with ./"
    else:
        advice = "Install it, or give its path."
    where = "that can be run" if os.sep in program else "on PATH"
    raise Refusal("agent_not_found", f"There is no program {program!r} {where}. {advice}")


class ColdLauncher:
    def __init__(
        self, words: Sequence[str], folder: Path, environment: Mapping[str, str], seal: Seal | None
    ) -> None:
        self.words, self.folder, self.seal = words, folder, seal
        # Without this, a Python agent that hangs and is killed loses its last output.
        self.environment = {"PYTHONUNBUFFERED": "1", **environment}
        self.supervisor = ProcessSupervisor()

    def start(
        self,
        environment: Mapping[str, str],
        output: Path,
        on_exit: ExitHandlers,
        guard: ConnectionGuard | None,
    ) -> AgentProcess:
        """Adds `environment` to the shared one, and appends the agent's stdout and stderr to `output`."""
        return self.spawn(self.words, environment, output, on_exit, guard)

    def spawn(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        output: Path,
        on_exit: ExitHandlers,
        guard: ConnectionGuard | None,
        descriptors: Sequence[int] = (),
    ) -> AgentProcess:
        marker = new_marker()
        popen: Callable[..., subprocess.Popen[bytes]] = subprocess.Popen
        if self.seal:
            assert guard
            popen = partial(self.seal.start, guard=guard)
        reading, writing = os.pipe()
        try:
            child = popen(
                words,
                cwd=self.folder,
                env={**self.environment, **environment, MARKER_VARIABLE: marker},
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
        return self.supervisor.adopt(child.pid, marker, child.wait, reading, output, on_exit)

    def close(self) -> None:
        self.supervisor.close()


@dataclass(frozen=True, slots=True)
class PythonCommand:
    # The interpreter's path, followed by its own options.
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
    def __init__(
        self, words: list[str], folder: Path, environment: Mapping[str, str], seal: Seal | None
    ) -> None:
        command = read_python_command(words, folder)
        self._lock = threading.Lock()
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="replayproof-warm-")))
            # This port is bound and never listens, so whatever connects to it is refused.
            dead_end = stack.enter_context(socket.socket())
            dead_end.bind(("127.0.0.1", 0))
            self._control, theirs = socket.socketpair()
            stack.enter_context(self._control)
            self._cold = ColdLauncher(words, folder, environment, seal)
            stack.callback(self._cold.close)
            self._guard = seal.guard(TrialLog(), dead_end.getsockname()[1]) if seal else None
            if self._guard:
                stack.callback(self._guard.conclude)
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
            "marker": MARKER_VARIABLE,
            "dead_end": dead_end,
        }
        words = [*command.interpreter, "-c", BOOTSTRAP, str(FORK_SERVER), json.dumps(plan)]
        self._server = self._cold.spawn(
            words, {TOOLS_URL: dead_end}, scratch / "output", ExitHandlers(), self._guard, [control.fileno()]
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
        self,
        environment: Mapping[str, str],
        output: Path,
        on_exit: ExitHandlers,
        guard: ConnectionGuard | None,
    ) -> AgentProcess:
        marker, shared = new_marker(), self._cold.environment
        own = [name for name, value in environment.items() if shared.get(name) != value]
        request = {
            "environment": {**shared, **environment, MARKER_VARIABLE: marker},
            "varying": [*own, TOOLS_URL, MARKER_VARIABLE],
        }
        if self._guard and guard:
            self._guard.hand_over(marker, guard)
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
            # The fork server is gone, or a preloaded library has read a variable that this start changes.
            lines.close()
            os.close(reading)
            return self._cold.start(environment, output, on_exit, guard)
        if self._guard and guard:
            self._guard.hand_over(int(answer[1]), guard)

        def wait() -> int:
            with lines, suppress(OSError, IndexError):
                return int(lines.readline().split()[1])
            # The fork server died, and the supervisor now kills the agent.
            return -signal.SIGKILL

        return self._cold.supervisor.adopt(int(answer[1]), marker, wait, reading, output, on_exit)

    def close(self) -> None:
        self._stack.close()


Launcher = ColdLauncher | WarmLauncher


def open_launcher(
    command: str | Sequence[str],
    folder: Path,
    *,
    warm: bool,
    environment: Mapping[str, str],
    seal: Seal | None = None,
) -> Launcher:
    """`environment` is the part that all trials share. The agent inherits nothing else from this process."""
    words = read_command(command, folder, environment)
    forks = warm and (seal is None or seal.can_fork)
    return (WarmLauncher if forks else ColdLauncher)(words, folder, environment, seal)


def without_secrets(environ: Mapping[str, str]) -> dict[str, str]:
    """Cuts each Slack token down to its prefix, which `with_dummy_tokens` replaces for each trial."""
    kept = {
        name: found[1] if (found := _SLACK_TOKEN.match(value)) else value
        for name, value in environ.items()
        if _is_inherited(name) and "hooks.slack.com" not in value
    }
    for name in ("NO_PROXY", "no_proxy"):
        given = environ.get(name) or environ.get(name.swapcase())
        kept[name] = given if given == "*" else ",".join(filter(None, (given, _LOOPBACK)))
    # A trial's spans must not arrive among production's, and a hung agent's last output must not be lost.
    return kept | {"OTEL_SDK_DISABLED": "true", "PYTHONUNBUFFERED": "1"}


def _is_inherited(name: str) -> bool:
    if name.startswith(_OURS):
        return name in _FOR_THE_SDK
    return name not in _SLACK_OAUTH and not _EXPORTER_HEADERS.fullmatch(name)


def with_dummy_tokens(shared: Mapping[str, str], twin: Mapping[str, str]) -> dict[str, str]:
    dummies = {
        name: twin["SLACK_APP_TOKEN" if found[1] == "xapp-" else "SLACK_BOT_TOKEN"]
        for name, value in shared.items()
        if (found := _SLACK_TOKEN.match(value))
    }
    return {**shared, **dummies, **twin}

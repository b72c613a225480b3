"""Forks an agent for each request. The server itself never runs any of the agent's code.

A request is one byte on the control socket with two descriptors: the agent's output, and a channel. The
environment comes on the channel, which then carries `pid N` and `exit N`, or `cold` if a fork won't do.
"""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from . import running
from .notes import Libraries, Notes
from .preloading import Preloaded

# Starts that come with the first wait this long for its notes, and don't all pay for the same imports.
HEAD_START_SECONDS = 0.3
IMPORT_SECONDS = 120
# The interpreter and the C library read these once, as they start.
READ_AT_START = ("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "TZ")


class Server:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.environment = dict(os.environ)
        self.control = socket.socket(fileno=plan["control"])
        self.control.set_inheritable(False)
        libraries = Libraries(plan["module"] and plan["module"].partition(".")[0])
        self.notes, self.preloaded = Notes(plan["notes"], libraries), Preloaded(libraries)
        self.known: set[str] = set()
        self.left_out: set[str] = set()
        self.remarks: list[str] = []
        self.agents: dict[int, socket.socket] = {}
        self.forks = 0
        self._hear_exits()

    def serve(self) -> None:
        self.control.sendall(b"!")
        while True:
            self._wait_for(self.control.fileno())
            _, descriptors, _, _ = socket.recv_fds(self.control, 1, 2)
            if not descriptors:
                return
            output, channel = descriptors[0], socket.socket(fileno=descriptors[1])
            with channel.makefile("rb") as lines:
                request = json.loads(lines.readline())
            self._vary(request["varying"])
            self._learn(output, channel)
            self._start(request, output, channel)
            os.close(output)
            if self.forks == 1:
                self._wait_for(None, HEAD_START_SECONDS)

    def _vary(self, names: list[str]) -> None:
        # C code can read a variable unseen. It must not find the real service there.
        for name in set(names) - self.preloaded.varying:
            self.preloaded.varying.add(name)
            if name.endswith(("_URL", "_BASE")):
                os.environ[name] = self.plan["dead_end"]

    def _start(self, request: dict[str, Any], output: int, channel: socket.socket) -> None:
        environment = request["environment"]
        at_start = [name for name in request["varying"] if name.startswith(READ_AT_START)]
        if at_start or not self.preloaded.fits(environment):
            _tell(channel, "cold")
            channel.close()
            return
        remarks, self.remarks = self.remarks, []
        self.forks += 1
        if pid := _fork():
            self.agents[pid] = channel
            return
        os.setsid()
        running.show_mark(self.plan["mark"], environment[self.plan["mark"]])
        _tell(channel, f"pid {os.getpid()}")
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        channel.close()
        self.control.close()
        self._drop_inheritance()
        self.preloaded.renew(environment)
        self.notes.follow_imports(self.known)
        sys.stderr.writelines(remarks)
        running.run(self.plan["script"], self.plan["module"])

    def _learn(self, output: int, channel: socket.socket) -> None:
        wanted = []
        for note in self.notes.read_new():
            self._vary(note["changed"])
            if note["module"] not in self.known:
                self.known.add(note["module"])
                wanted.append((note["module"], note["origin"]))
        while wanted := [entry for entry in wanted if self._missing(entry[0])]:
            failure = self._attempt(wanted, output, channel)
            if failure is None:
                return
            module, reason = failure
            self.left_out.add(module)
            self.remarks.append(f"[Replayproof imports {module} again at each start, because {reason}]\n")
            # Keep what came before it, so that the next failure does not pay for those again.
            names = [name for name, _ in wanted]
            earlier = [entry for entry in wanted[: names.index(module)] if self._missing(entry[0])]
            if earlier:
                self._attempt(earlier, output, channel)

    def _missing(self, module: str) -> bool:
        parts = module.split(".")
        lineage = (".".join(parts[: length + 1]) for length in range(len(parts)))
        return module not in sys.modules and self.left_out.isdisjoint(lineage)

    def _attempt(
        self, wanted: list[tuple[str, str | None]], output: int, channel: socket.socket
    ) -> tuple[str, str] | None:
        """Returns None in a successor that has them all, or else the module that failed and why."""
        reading, writing = os.pipe()
        if not _fork():
            os.close(reading)
            self._drop_inheritance()
            self._preload(wanted, writing)
            self._hear_exits()
            return None
        os.close(writing)
        said = b""
        while self._wait_for(reading) and (more := os.read(reading, 65536)):
            said += more
        os.close(reading)
        last = json.loads(said.splitlines()[-1]) if said else [wanted[0][0], "its import crashes"]
        if last:
            return last[0], last[1]
        os.close(output)
        channel.close()
        return self._retire()

    def _preload(self, wanted: list[tuple[str, str | None]], verdict: int) -> None:
        def say(what: list[str] | None) -> None:
            os.write(verdict, json.dumps(what).encode() + b"\n")

        def give_up(reason: str) -> NoReturn:
            say([module, reason])
            os._exit(0)

        gc.disable()
        for module, origin in wanted:
            if module not in sys.modules:
                # This stands if nothing follows it.
                say([module, "its import crashes or hangs"])
                signal.alarm(IMPORT_SECONDS)
                self.preloaded.load(module, origin, give_up)
        signal.alarm(0)
        # Otherwise each agent's first collection would touch, and so copy, every page.
        gc.freeze()
        gc.enable()
        say(None)
        os.close(verdict)

    def _retire(self) -> NoReturn:
        """Only a parent learns an exit code, so this process stays for its agents and its successor."""
        self.control.close()
        with suppress(ChildProcessError):
            while True:
                self._report(*os.wait())
        os._exit(0)

    def _wait_for(self, descriptor: int | None, seconds: float | None = None) -> bool:
        """Reports exits meanwhile. With no descriptor, waits for the agents or for the time to pass."""
        deadline = time.monotonic() + (seconds or 0)
        while descriptor is not None or (self.agents and time.monotonic() < deadline):
            watched = [self.bell[0]] if descriptor is None else [self.bell[0], descriptor]
            ready = select.select(watched, [], [], seconds and max(deadline - time.monotonic(), 0))[0]
            if self.bell[0] in ready:
                os.read(self.bell[0], 4096)
                with suppress(ChildProcessError):
                    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                        self._report(*ended)
            if descriptor in ready:
                return True
        return False

    def _report(self, pid: int, status: int) -> None:
        if channel := self.agents.pop(pid, None):
            _tell(channel, f"exit {os.waitstatus_to_exitcode(status)}")
            channel.close()

    def _hear_exits(self) -> None:
        self.bell = os.pipe()
        os.set_blocking(self.bell[1], False)
        signal.set_wakeup_fd(self.bell[1])
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def _drop_inheritance(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for descriptor in self.bell:
            os.close(descriptor)
        while self.agents:
            self.agents.popitem()[1].close()


def _fork() -> int:
    # What is still buffered would be written by both.
    sys.stdout.flush()
    sys.stderr.flush()
    return os.fork()


def _tell(channel: socket.socket, line: str) -> None:
    with suppress(OSError):
        channel.sendall(line.encode() + b"\n")


def main(plan: dict[str, Any]) -> NoReturn:
    try:
        server = Server(plan)
        running.prepare(plan["script"], plan["arguments"])
        gc.freeze()
        server.serve()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)

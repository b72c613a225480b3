"""The fork server of the warm mode: it imports the agent's libraries once, and forks for each start.

It runs in the agent's own interpreter, which may be as old as Python 3.9. It is loaded by path, so it imports
only the standard library, and it never runs the agent's code itself. Each forked agent notes which installed
libraries it imports, and the server preloads those before the next start.

A request is one byte on the control socket with two descriptors: the agent's output, and a channel. The
environment comes on the channel, which then carries `pid N` and `exit N`, or `cold` if a fork won't do.
"""

from __future__ import annotations

import atexit
import builtins
import gc
import importlib
import io
import json
import os
import random
import runpy
import select
import signal
import site
import socket
import stat
import sys
import sysconfig
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any, NoReturn

# Starts that arrive with the first one wait this long for its list of imports.
HEAD_START_SECONDS = 0.3
IMPORT_SECONDS = 120
# The interpreter and the C library read these once, as they start.
READ_AT_START = ("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "TZ")


def main(plan: dict[str, Any]) -> NoReturn:
    try:
        server = ForkServer(plan)
        set_argv_and_path(plan["script"], plan["arguments"])
        gc.freeze()
        server.serve()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


class ForkServer:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.environment = dict(os.environ)
        self.control = socket.socket(fileno=plan["control"])
        self.control.set_inheritable(False)
        libraries = InstalledLibraries(plan["module"] and plan["module"].partition(".")[0])
        self.notes, self.preloader = ImportNotes(plan["notes"], libraries), Preloader(libraries)
        self.known: set[str] = set()
        self.left_out: set[str] = set()
        self.warnings: list[str] = []
        self.agents: dict[int, socket.socket] = {}
        self.forks = 0
        self._watch_exits()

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
            self._mark_varying(request["varying"])
            self._preload_noted_imports(output, channel)
            self._start(request, output, channel)
            os.close(output)
            if self.forks == 1:
                self._wait_for(None, HEAD_START_SECONDS)

    def _mark_varying(self, names: list[str]) -> None:
        # C code can read a variable without our noticing, and must not find a real service's address there.
        for name in set(names) - self.preloader.varying:
            self.preloader.varying.add(name)
            if name.endswith(("_URL", "_BASE")):
                os.environ[name] = self.plan["dead_end"]

    def _start(self, request: dict[str, Any], output: int, channel: socket.socket) -> None:
        environment = request["environment"]
        at_start = [name for name in request["varying"] if name.startswith(READ_AT_START)]
        if at_start or not self.preloader.fits(environment):
            _send_line(channel, "cold")
            channel.close()
            return
        warnings, self.warnings = self.warnings, []
        self.forks += 1
        if pid := _fork():
            self.agents[pid] = channel
            return
        os.setsid()
        write_marker_to_proc(self.plan["marker"], environment[self.plan["marker"]])
        _send_line(channel, f"pid {os.getpid()}")
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        channel.close()
        self.control.close()
        self._close_inherited()
        self.preloader.reset_after_fork(environment)
        self.notes.follow_imports(self.known)
        sys.stderr.writelines(warnings)
        run_agent(self.plan["script"], self.plan["module"])

    def _preload_noted_imports(self, output: int, channel: socket.socket) -> None:
        wanted = []
        for note in self.notes.read_new():
            self._mark_varying(note["changed"])
            if note["module"] not in self.known:
                self.known.add(note["module"])
                wanted.append((note["module"], note["origin"]))
        while wanted := [entry for entry in wanted if self._missing(entry[0])]:
            failure = self._preload_in_fork(wanted, output, channel)
            if failure is None:
                return
            module, reason = failure
            self.left_out.add(module)
            self.warnings.append(f"[Replayproof imports {module} again at each start, because {reason}]\n")
            # Keep the modules that came before it, so that the next failure does not import those again.
            names = [name for name, _ in wanted]
            earlier = [entry for entry in wanted[: names.index(module)] if self._missing(entry[0])]
            if earlier:
                self._preload_in_fork(earlier, output, channel)

    def _missing(self, module: str) -> bool:
        parts = module.split(".")
        lineage = (".".join(parts[: length + 1]) for length in range(len(parts)))
        return module not in sys.modules and self.left_out.isdisjoint(lineage)

    def _preload_in_fork(
        self, wanted: list[tuple[str, str | None]], output: int, channel: socket.socket
    ) -> tuple[str, str] | None:
        """Returns the module that failed and why, or None in the fork, which then becomes the server.

        An import cannot be undone, so a fork in which one fails is thrown away.
        """
        reading, writing = os.pipe()
        if not _fork():
            os.close(reading)
            self._close_inherited()
            self._preload(wanted, writing)
            self._watch_exits()
            return None
        os.close(writing)
        reported = b""
        while self._wait_for(reading) and (more := os.read(reading, 65536)):
            reported += more
        os.close(reading)
        last = json.loads(reported.splitlines()[-1]) if reported else [wanted[0][0], "its import crashes"]
        if last:
            return last[0], last[1]
        os.close(output)
        channel.close()
        return self._wait_for_children()

    def _preload(self, wanted: list[tuple[str, str | None]], report_pipe: int) -> None:
        def report(what: list[str] | None) -> None:
            os.write(report_pipe, json.dumps(what).encode() + b"\n")

        def give_up(reason: str) -> NoReturn:
            report([module, reason])
            os._exit(0)

        gc.disable()
        for module, origin in wanted:
            if module not in sys.modules:
                # The parent reads the last line, so this is the report if the import never returns.
                report([module, "its import crashes or hangs"])
                signal.alarm(IMPORT_SECONDS)
                self.preloader.load(module, origin, give_up)
        signal.alarm(0)
        # Without this, each agent's first garbage collection would touch, and so copy, every memory page.
        gc.freeze()
        gc.enable()
        report(None)
        os.close(report_pipe)

    def _wait_for_children(self) -> NoReturn:
        """Stops serving, but stays to report its agents' exit codes, which only their parent can learn."""
        self.control.close()
        with suppress(ChildProcessError):
            while True:
                self._report(*os.wait())
        os._exit(0)

    def _wait_for(self, descriptor: int | None, seconds: float | None = None) -> bool:
        """Reports agents' exits until the descriptor is readable or, with none, until all have exited."""
        deadline = time.monotonic() + (seconds or 0)
        while descriptor is not None or (self.agents and time.monotonic() < deadline):
            watched = [self.wakeup_pipe[0]] if descriptor is None else [self.wakeup_pipe[0], descriptor]
            ready = select.select(watched, [], [], seconds and max(deadline - time.monotonic(), 0))[0]
            if self.wakeup_pipe[0] in ready:
                os.read(self.wakeup_pipe[0], 4096)
                with suppress(ChildProcessError):
                    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                        self._report(*ended)
            if descriptor in ready:
                return True
        return False

    def _report(self, pid: int, status: int) -> None:
        if channel := self.agents.pop(pid, None):
            _send_line(channel, f"exit {os.waitstatus_to_exitcode(status)}")
            channel.close()

    def _watch_exits(self) -> None:
        self.wakeup_pipe = os.pipe()
        os.set_blocking(self.wakeup_pipe[1], False)
        signal.set_wakeup_fd(self.wakeup_pipe[1])
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def _close_inherited(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for descriptor in self.wakeup_pipe:
            os.close(descriptor)
        while self.agents:
            self.agents.popitem()[1].close()


def _fork() -> int:
    # Output that is still buffered would be written by both processes.
    sys.stdout.flush()
    sys.stderr.flush()
    return os.fork()


def _send_line(channel: socket.socket, line: str) -> None:
    with suppress(OSError):
        channel.sendall(line.encode() + b"\n")


class ImportWatcher:
    """Calls `seen` for each module before it runs, and leaves finding it to the other finders."""

    def __init__(self, seen: Callable[[ModuleSpec], None]) -> None:
        self.seen = seen
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                self.seen(spec)
                return spec
        return None


class InstalledLibraries:
    """Tells installed libraries from the agent's own code. An editable install counts as the agent's."""

    def __init__(self, own_package: str | None) -> None:
        paths = sysconfig.get_paths()
        folders = [paths["stdlib"], paths["platstdlib"], *site.getsitepackages(), site.getusersitepackages()]
        self.folders = tuple(folder + os.sep for folder in folders)
        self.never = {"replayproof_sdk", "__main__", own_package}

    def include(self, spec: ModuleSpec) -> bool:
        if spec.name.partition(".")[0] in self.never:
            return False
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
        return all(str(place).startswith(self.folders) for place in places)


class ImportNotes:
    """The libraries that running agents import. It is a file, so even a killed agent leaves its list."""

    def __init__(self, path: str, libraries: InstalledLibraries) -> None:
        self.path, self.libraries = Path(path), libraries
        self.offset = 0

    def follow_imports(self, known: set[str]) -> None:
        before = dict(os.environ)
        # Comparing the raw environment costs far less than decoding it for each of a thousand modules.
        raw, raw_before = vars(os.environ)["_data"], dict(vars(os.environ)["_data"])

        def note(spec: ModuleSpec) -> None:
            # importlib.util.find_spec only asks whether a library is there.
            asked_only = sys._getframe(3).f_code.co_name == "find_spec"
            if not asked_only and spec.name not in known and self.libraries.include(spec):
                names = {*before, *os.environ} if raw != raw_before else set()
                changed = [name for name in names if before.get(name) != os.environ.get(name)]
                self.write({"module": spec.name, "origin": spec.origin, "changed": changed})

        ImportWatcher(note)

    def write(self, note: dict[str, Any]) -> None:
        with suppress(OSError), self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(note).encode() + b"\n")

    def read_new(self) -> list[dict[str, Any]]:
        notes = []
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self.offset += len(line)
                with suppress(ValueError):
                    notes.append(json.loads(line))
        return notes


class Preloader:
    """Imports libraries once for all starts, and gives up on one whose import cannot be shared."""

    def __init__(self, libraries: InstalledLibraries) -> None:
        self.libraries = libraries
        # These variables differ from start to start, or the agent sets them before an import.
        self.varying: set[str] = set()
        # What imports have read from the environment and written to it, with None for an unset variable.
        self.read: dict[str, str | None] = {}
        self.written: dict[str, str | None] = {}
        self.generators: list[random.Random] = []

    def load(self, module: str, origin: str | None, give_up: Callable[[str], NoReturn]) -> None:
        def check(spec: ModuleSpec) -> None:
            if not self.libraries.include(spec):
                give_up(f"it imports {spec.name}, which belongs to the agent")
            if spec.name == module and spec.origin != origin:
                give_up("the agent finds it on a path of its own")

        environment, files, modules = dict(os.environ), _open_files(), set(sys.modules)
        watcher = ImportWatcher(check)
        try:
            with self._watching(give_up):
                importlib.import_module(module)
        except ImportError:
            # An optional part that is not installed does no harm, unless it leaves half a package behind.
            parents = {name.rpartition(".")[0] for name in sys.modules.keys() - modules}
            if parents - sys.modules.keys() - {""}:
                give_up("importing it alone raises ImportError")
        except BaseException as error:
            give_up(f"importing it alone raises {type(error).__name__}")
        sys.meta_path.remove(watcher)
        if threading.active_count() > 1:
            give_up("its import starts a thread")
        if _open_files() - files:
            gc.collect()
            if _open_files() - files:
                give_up("its import leaves a file or connection open")
        for name in {*environment, *os.environ}:
            if environment.get(name) != os.environ.get(name):
                if name in self.varying:
                    give_up(f"its import sets {name}")
                self.written[name] = os.environ.get(name)

    @contextmanager
    def _watching(self, give_up: Callable[[str], NoReturn]) -> Iterator[None]:
        environ: Any = type(os.environ)
        generator: Any = random.Random
        get, seed, before = environ.__getitem__, generator.seed, dict(os.environ)

        # Every way to read a variable from Python goes through this method.
        def watched_get(table: Any, key: Any) -> Any:
            if watching:
                name = os.fsdecode(key)
                if name in self.varying:
                    give_up(f"its import reads {name}")
                if name not in self.written:
                    self.read.setdefault(name, before.get(name))
            return get(table, key)

        def watched_seed(instance: random.Random, a: Any = None, *more: Any, **named: Any) -> None:
            if watching and a is None:
                self.generators.append(instance)
            seed(instance, a, *more, **named)

        watching = True
        environ.__getitem__, generator.seed = watched_get, watched_seed
        try:
            yield
        finally:
            watching = False
            environ.__getitem__, generator.seed = get, seed

    def fits(self, environment: dict[str, str]) -> bool:
        return all(environment.get(name) == value for name, value in self.read.items())

    def reset_after_fork(self, environment: dict[str, str]) -> None:
        """Gives a newly forked agent its own environment and random seeds. `random` reseeds itself."""
        os.environ.clear()
        os.environ.update({k: v for k, v in {**environment, **self.written}.items() if v is not None})
        for generator in self.generators:
            generator.seed()
        for library in ("numpy.random", "torch"):
            if library in sys.modules:
                sys.modules[library].seed()


def _open_files() -> set[int]:
    found = set()
    for name in os.listdir("/dev/fd"):  # noqa: PTH208
        # The listing's own descriptor is closed by now. A device such as /dev/null holds no state.
        with suppress(OSError):
            if not stat.S_ISCHR(os.fstat(int(name)).st_mode):
                found.add(int(name))
    return found


def set_argv_and_path(script: str | None, arguments: list[str]) -> None:
    """Call this before preloading, so that libraries see the path and arguments that the agent would."""
    sys.argv = [script or "-m", *arguments]
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path.insert(0, str(Path(script).resolve().parent if script else Path.cwd()))


def write_marker_to_proc(name: str, marker: str) -> None:
    """Overwrites the server's marker in /proc, which shows the environment that a process began with."""
    with suppress(OSError, ValueError, IndexError):
        start = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[47])
        entry = f"{name}={os.environ[name]}".encode()
        offset = Path("/proc/self/environ").read_bytes().index(entry)
        with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
            memory.seek(start + offset)
            memory.write(f"{name}={marker}".encode()[: len(entry)])


def run_agent(script: str | None, module: str | None) -> NoReturn:
    """Runs the agent's own code, as `python script.py` or `python -m module` would."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    code = 0
    try:
        if script:
            path = str(Path(script).absolute())
            vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))
        else:
            vars(runpy)["_run_module_as_main"](module)
    except SystemExit as stop:
        if isinstance(stop.code, int):
            code = stop.code & 0xFF
        elif stop.code is not None:
            print(stop.code, file=sys.stderr)
            code = 1
    except BaseException as error:
        theirs = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(theirs), theirs)
        code = 1
    _run_exit_handlers()
    os._exit(code)


def _run_exit_handlers() -> None:
    """Does what Python does at exit, except for freeing every preloaded object, which takes too long."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    # The preloaded objects are frozen, so the collector lists only the agent's own.
    writers = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    files = [found for found in gc.get_objects() if issubclass(type(found), writers)]
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(Exception):
            file.flush()

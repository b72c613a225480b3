"""Runs the agent's own code in a fork, as `python script.py` or `python -m module` would."""

from __future__ import annotations

import atexit
import builtins
import gc
import io
import os
import runpy
import sys
import threading
import types
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NoReturn


def prepare(script: str | None, arguments: list[str]) -> None:
    """Before any library is preloaded, so that it sees the path and arguments that the agent would."""
    sys.argv = [script or "-m", *arguments]
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path.insert(0, str(Path(script).resolve().parent if script else Path.cwd()))


def show_mark(name: str, mark: str) -> None:
    """/proc shows the environment that the server began with, and stray children are found by that."""
    with suppress(OSError, ValueError, IndexError):
        start = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[47])
        entry = f"{name}={os.environ[name]}".encode()
        offset = Path("/proc/self/environ").read_bytes().index(entry)
        with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
            memory.seek(start + offset)
            memory.write(f"{name}={mark}".encode()[: len(entry)])


def run(script: str | None, module: str | None) -> NoReturn:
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
    _finish()
    os._exit(code)


def _finish() -> None:
    """What Python does at exit, short of freeing every preloaded object, which takes longer than a turn."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    # The preloaded objects are frozen, so these are the agent's own.
    writers = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    files = [found for found in gc.get_objects() if issubclass(type(found), writers)]
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(Exception):
            file.flush()

"""Imports libraries once for all starts, and notices one whose import cannot be shared.

An import cannot be undone, so this runs in a fork, which either becomes the server or is thrown away.
"""

from __future__ import annotations

import gc
import importlib
import os
import random
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import Any, NoReturn

from .notes import ImportWatcher, Libraries


class Preloaded:
    def __init__(self, libraries: Libraries) -> None:
        self.libraries = libraries
        # Variables that differ from start to start, or that the agent sets before an import.
        self.varying: set[str] = set()
        # What imports read from the environment and wrote to it. None is a variable that is not set.
        self.read: dict[str, str | None] = {}
        self.written: dict[str, str | None] = {}
        self.generators: list[random.Random] = []

    def load(self, module: str, origin: str | None, give_up: Callable[[str], NoReturn]) -> None:
        if module in sys.modules:
            return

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

        # Every way to read a variable from Python ends here.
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

    def renew(self, environment: dict[str, str]) -> None:
        """In a new agent: its own environment and its own randomness. `random` itself reseeds at a fork."""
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

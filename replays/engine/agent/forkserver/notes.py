"""Running agents note the libraries that they import, and the server reads what is worth preloading."""

from __future__ import annotations

import json
import os
import site
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any


class ImportWatcher:
    """Tells `seen` of each module before it runs, and leaves the finding to the other finders."""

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


class Libraries:
    """Tells what is installed from the agent's own code, which includes an editable install."""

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


class Notes:
    """A file, so that an agent that is killed has still said what it imported."""

    def __init__(self, path: str, libraries: Libraries) -> None:
        self.path, self.libraries = Path(path), libraries
        self.offset = 0

    def follow_imports(self, known: set[str]) -> None:
        before = dict(os.environ)
        # Comparing the raw table costs far less than decoding it for each of a thousand modules.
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

"""Reads the source files that a project's authors wrote."""

import os
import re
from pathlib import Path

from replayproof.common.refusals import Refusal
from replayproof.common.text import decode_text

PYTHON = (".py",)
TYPESCRIPT = (".ts", ".mts", ".tsx")
NODE = (*TYPESCRIPT, ".js", ".mjs")

MAX_FILES = 50_000
# A larger file is generated or bundled.
MAX_BYTES = 1_000_000

_NOT_THE_AGENT = {
    "node_modules",
    "site-packages",
    "__pycache__",
    "build",
    "dist",
    "test",
    "tests",
    "__tests__",
}
_TEST_FILE = re.compile(r"^test_|^conftest\.|_test\.py$|\.(?:test|spec|d)\.\w+$")
# What marks a virtual environment and a conda one.
_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}


def read_sources(root: Path) -> dict[Path, str]:
    """The text of each file, by its path from `root`."""
    paths: list[Path] = []
    seen = 0
    for folder, folders, files in os.walk(root):
        if Path(folder) != root and _ENVIRONMENT.intersection([*files, *folders]):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_THE_AGENT)
        wanted = [name for name in files if name.endswith(PYTHON + NODE) and not _TEST_FILE.search(name)]
        if (seen := seen + len(wanted) + 1) > MAX_FILES:
            message = f"This folder holds over {MAX_FILES:,} source files and folders."
            raise Refusal("too_large", f"{message} Run `replayproof init` in the agent's own folder.")
        paths += [Path(folder, name) for name in sorted(wanted)]
    return {path.relative_to(root): text for path in paths if (text := read_source(path)) is not None}


def read_source(path: Path) -> str | None:
    try:
        if path.is_file() and path.stat().st_size <= MAX_BYTES:
            return decode_text(path.read_bytes(), "replace")
    except OSError:
        pass
    return None

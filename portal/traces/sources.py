"""Where traces come from: files, the files in folders, and standard input."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from portal.traces.errors import UnreadableTraces


@dataclass(frozen=True)
class Source:
    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    size: int | None = None
    # Nobody named it, so it may well be something else.
    in_folder: bool = False


def sources_at(paths: Sequence[Path]) -> Iterator[Source]:
    for path in paths:
        try:
            if str(path) == "-":
                yield Source("standard input", lambda: nullcontext(sys.stdin.buffer))
            elif path.is_dir():
                yield from _folder(path)
            else:
                yield _file(path)
        except OSError as error:
            raise cannot_read(str(path), error) from error


def cannot_read(name: str, error: OSError) -> UnreadableTraces:
    return UnreadableTraces(
        "unreadable_file",
        f"Cannot read {name}: {error.strerror or error}. Check the path and its permissions.",
    )


def _folder(folder: Path) -> list[Source]:
    visible = (
        path
        for path in folder.rglob("*")
        if not any(part[0] == "." for part in path.relative_to(folder).parts) and not _is_ours(path)
    )
    if files := [_file(path, in_folder=True) for path in sorted(visible) if path.is_file()]:
        return files
    raise UnreadableTraces("not_traces", f"The folder {folder} has no files. Give one that holds traces.")


def _is_ours(path: Path) -> bool:
    """What `import` wrote holds messages too, and would be taken for new transcripts."""
    in_scenes = any(
        parent.name == "scenes" and (parent / "from-traces").is_dir() for parent in path.absolute().parents
    )
    return in_scenes or path.name == "replayproof.yaml"


def _file(path: Path, in_folder: bool = False) -> Source:
    # A pipe has a size of zero.
    return Source(str(path), lambda: path.open("rb"), path.stat().st_size or None, in_folder)

"""Read and write the engine's JSON and JSON Lines files, which carry a format version."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from replayproof.common.refusals import Refusal
from replayproof.common.text import decode_text, escape_controls

VERSION = 1


def to_json(value: Any, indent: int | None = None) -> str:
    # JSON allows some control characters raw, but they would split a line or steer a terminal.
    return escape_controls(json.dumps(value, ensure_ascii=False, indent=indent), keep="\n")


def json_document(fields: dict[str, Any]) -> str:
    return to_json({"version": VERSION, **fields}, indent=2) + "\n"


def json_lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(to_json({**record, "version": VERSION}) + "\n" for record in records)


def refuse_newer(version: Any, place: str) -> None:
    if isinstance(version, int) and version > VERSION:
        message = f"{place}: this is format version {version}, and this Replayproof reads up to {VERSION}."
        raise Refusal("version_too_new", f"{message} Upgrade Replayproof.")


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        message = f"{path}: {error.strerror}. Restore the file, or check its permissions."
    except UnicodeError:
        message = f"{path}: is not UTF-8 text. Save it as UTF-8."
    raise Refusal("file_unreadable", message)


def read_document(path: Path) -> dict[str, Any]:
    return _parse(read_text(path), str(path))


def read_lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record, after its file and line number for use in a message."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield f"{path}:{number}", _parse(line, f"{path}:{number}")


@contextmanager
def expecting_format(place: object) -> Iterator[None]:
    """Turn the errors that reading malformed content raises into a refusal that names `place`."""
    try:
        yield
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged_file(place) from None


def damaged_file(place: object) -> Refusal:
    message = f"{place}: is not as `replayproof import` wrote it. Restore it, or delete and import again."
    return Refusal("file_damaged", message)


def _parse(text: str, place: str) -> dict[str, Any]:
    with expecting_format(place):
        record: dict[str, Any] = json.loads(text)
        refuse_newer(record["version"], place)
    return record


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. Check the folder's permissions and free space."
        raise Refusal("file_unwritable", message) from None


def write_text(path: Path, text: str) -> None:
    """Write the file whole or not at all. A file that already holds the text is left untouched."""
    data = text.encode()
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    with writing(path):
        if path.exists() and path.read_bytes() == data:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

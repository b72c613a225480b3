"""A backup is gzipped JSON lines: a header, then each table's heading and batches of rows, then an end."""

import gzip
import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from replayproof.common.refusals import Refusal

FORMAT, VERSION = "replayproof-backup", 1
_OPENING = json.dumps({"format": FORMAT}, separators=(",", ":")).removesuffix("}").encode()
_CHUNK_BYTES = 2**20


class Header(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    release: str
    taken_at: datetime
    migrations: list[tuple[str, str]]
    # None if it came from the environment: whoever set it there keeps it apart on purpose.
    secret_key: str | None
    secret_key_digest: str


def damaged() -> Refusal:
    return Refusal("backup_damaged", "The backup is damaged or cut short. Copy it again, or use another.")


def too_new() -> Refusal:
    return Refusal("backup_too_new", "A newer Replayproof made this backup. Upgrade this one, then restore.")


@contextmanager
def writing(path: Path) -> Iterator[Callable[[Any], None]]:
    """Yields a function that adds a record. The file gets its name only once it is whole and on disk."""
    # Readable by its owner only, whatever the umask.
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as raw:
            # Most of the bytes are spans that are compressed already, so a higher level gains little.
            with gzip.GzipFile("", "wb", 1, raw) as packed:

                def add(record: Any) -> None:
                    packed.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")

                yield add
            raw.flush()
            os.fsync(raw.fileno())
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def reading(path: Path) -> Iterator[tuple[Header, Iterator[Any]]]:
    """The header and the other records, after the whole file has passed its checksum."""
    with path.open("rb") as raw:
        if raw.read(2) != b"\x1f\x8b":
            raise _not_a_backup()
        raw.seek(0)
        try:
            with gzip.GzipFile(fileobj=raw) as packed:
                first = packed.readline(_CHUNK_BYTES)
                if not first.startswith(_OPENING):
                    raise _not_a_backup()
                while packed.read(_CHUNK_BYTES):
                    pass
                packed.seek(len(first))
                yield _header(json.loads(first)), map(json.loads, packed)
        except (EOFError, zlib.error, gzip.BadGzipFile, json.JSONDecodeError, UnicodeDecodeError):
            raise damaged() from None


def _header(given: dict[str, Any]) -> Header:
    # Before anything else is read from it, since a later version may have other fields.
    if isinstance(version := given.get("version"), int) and version > VERSION:
        raise too_new()
    try:
        return Header.model_validate(given)
    except ValidationError:
        raise damaged() from None


def _not_a_backup() -> Refusal:
    return Refusal("not_a_backup", "This is not a backup. Give a file that `replayproof backup` wrote.")

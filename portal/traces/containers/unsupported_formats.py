"""Recognises files that are not traces, so that a refusal can say what to do with them."""

import re
import shlex
from typing import Any

from portal.traces.containers.transcripts import is_transcript
from replayproof.common.text import decode_text

_SIGNATURES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack an archive and give its folder",
    rb"\x28\xb5\x2f\xfd|BZh[1-9]1AY|\xfd7zXZ|7z\xbc\xaf": "compressed, but not with gzip. Unpack it first",
    b"\x1f\x8b": "gzipped twice. Unpack it first",
    b".{257}ustar(\x00| {2}\x00)": "a tar archive. Unpack it and give its folder",
    b"PAR1": "a Parquet file. Save its rows as JSON lines",
    b"SQLite format 3": "a SQLite database. Export its traces as JSON",
    b"%PDF-": "a PDF document",
    b"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
}
_TEXTS = {
    r"(?i)\s*<(!doctype html|html|head|body)": "an HTML page, perhaps a sign-in page saved by a download",
    r"\s*<[?\w]": "XML",
    r"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    r"\{\s+(resource|traceId): ": "Node's console output, not JSON. Save spans with JSON.stringify",
    r"[\[{]+\s*'": "printed Python values, which are not JSON. Save them with json.dump",
    r"""(?:[\w ."-]*[,;\t])+[\w ."-]+\r?\n.*[,;\t]""": "a CSV table. Export it as JSON",
    r"(?s).*[\x00-\x08]": "binary data",
    r"\s*[^\s\[{]": "plain text",
}
_SIGNALS = {"resourceLogs": "logs", "resourceMetrics": "metrics", "resource_metrics": "metrics"}
_MOST_KEYS = 6


def describe_binary(head: bytes) -> str | None:
    """Recognises binary formats. Some hold JSON text, which must not be read from the middle of them."""
    return next(
        (f"it seems to be {name}." for mark, name in _SIGNATURES.items() if re.match(mark, head, re.DOTALL)),
        None,
    )


def describe_text(head: bytes) -> str | None:
    text = decode_text(head, "replace")
    return next((f"it seems to be {name}." for mark, name in _TEXTS.items() if re.match(mark, text)), None)


def describe_record(record: Any, messages_key: str) -> str:
    if not isinstance(record, dict):
        return "it is JSON, but neither spans nor chat messages."
    for key in record:
        if key in _SIGNALS:
            return f"it holds OTLP {_SIGNALS[key]}, not traces."
        if is_transcript(record, key):
            return (
                f'its messages are not under "{messages_key}". Give --messages-key {shlex.quote(key[:80])}.'
            )
    if "role" in record:
        return "it is a single chat message. Put each conversation's messages in one list."
    keys = ", ".join(key[:40] for key in list(record)[:_MOST_KEYS])
    more = ", ..." if len(record) > _MOST_KEYS else ""
    return f"it is JSON of no known trace format, with the keys {keys}{more}."

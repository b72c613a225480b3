"""A file of cases, read whole or refused with its line and the cause."""

import gzip
import hashlib
import io
import json
import re
import zlib
from dataclasses import dataclass, field
from typing import Any

from evals.datasets.calls import read_calls
from evals.datasets.cases import MAX_CASES, canonical
from evals.datasets.drafts import MAX_SPAN_BYTES, Incoming
from evals.datasets.evidence import digest_of
from evals.datasets.files.columns import EXPORT_VERSION, attribute_name, fields_of, unreadable
from evals.datasets.files.objects import json_records
from evals.datasets.files.tables import table_records
from evals.datasets.files.traces import read_traces
from portal.traces.values import safe_value
from replayproof.common import wire
from replayproof.common.refusals import Refusal

MAX_FILE_BYTES = wire.MAX_CASE_FILE_BYTES
LIMITS = f"{MAX_CASES:,} cases and {wire.CASE_FILE_LIMITS}"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass
class CaseFile:
    cases: list[Incoming] = field(default_factory=list)
    # Rows that say the same as an earlier one.
    repeats: int = 0
    # What each of the file's names was read as: a field, or None for an attribute.
    columns: dict[str, str | None] = field(default_factory=dict)


def too_large() -> Refusal:
    return Refusal("too_large", f"A file may hold {LIMITS}. Split it, and import each part.", 413)


def file_text(data: bytes) -> str:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise unreadable("The file is damaged or cut-off gzip. Copy it again.") from None
    if len(data) > MAX_FILE_BYTES:
        raise too_large()
    if data.startswith(_WORKBOOKS):
        raise unreadable('This is a workbook or a zip archive. Save the sheet as "CSV UTF-8".')
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        message = 'This is not UTF-8 or UTF-16 text. Save the file as "CSV UTF-8", or as JSON in UTF-8.'
        raise unreadable(message, data.count(b"\n", 0, error.start) + 1) from None


def read_cases(text: str) -> CaseFile:
    # Old Windows tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    text = _unfenced(text)
    if not text.strip():
        raise unreadable("The file is empty. Give CSV with a header row, or JSON lines.")
    records = json_records(text) if text.lstrip().startswith(("{", "[")) else table_records(text)
    found, span_bytes = CaseFile(), 0
    seen: dict[str, tuple[int, str]] = {}
    for number, (line, record) in enumerate(records, 1):
        if number > MAX_CASES:
            raise too_large()
        fields = fields_of(record)
        found.columns |= {name: fields.get(name) for name in record}
        try:
            case = _case(record, fields, MAX_SPAN_BYTES - span_bytes)
        except ValueError as error:
            raise unreadable(str(error), line) from None
        span_bytes += sum(len(protobuf) for _, protobuf in case.traces or [])
        content = canonical(case.stated)
        if case.case_id not in seen:
            seen[case.case_id] = line, content
            found.cases.append(case)
        elif seen[case.case_id][1] == content:
            found.repeats += 1
        else:
            shared = "id" if "case_id" in fields.values() else "input"
            message = f"The case on line {seen[case.case_id][0]:,} has the same {shared} but other content."
            raise unreadable(f"{message} Give each its own case_id, or remove one.", line)
    if not found.cases:
        raise unreadable("The file holds no case. Add a row below the header, or an object with `input`.")
    return found


def _unfenced(text: str) -> str:
    """Cases that a chat model wrote come in a Markdown code block. Its first line stays, for the count."""
    whole = text.strip()
    if whole.startswith("```") and whole.endswith("\n```"):
        return whole[whole.index("\n") : -3]
    return text


def _case(record: dict[str, Any], fields: dict[str, str], most_span_bytes: int) -> Incoming:
    given = {fields[name]: value for name, value in record.items() if name in fields}
    _refuse_newer(given.get("export_version"))
    stated: dict[str, Any] = {
        name: _text(given[name], name)
        for name in ("input", "expected_output", "expected_label")
        if name in given
    }
    if "expected_calls" in given:
        calls = given["expected_calls"]
        stated["expected_calls"] = None if calls in (None, "") else read_calls(calls)
    others = {
        attribute_name(name): value
        for name, value in record.items()
        if name not in fields and value not in (None, "")
    }
    stated["attributes"] = _attributes(given.get("attributes")) | others
    case_id = _case_id(given, stated.get("input"))
    if safe_value([case_id, stated]) != [case_id, stated]:
        raise ValueError(
            "It holds what cannot be stored: a NUL, half a surrogate pair, NaN, an inline image or very deep "
            "nesting. Remove that."
        )
    traces = read_traces(given["traces"], most_span_bytes) if given.get("traces") else None
    exported = re.fullmatch(r"[0-9a-f]{64}", str(given.get("case_hash")).strip())
    return Incoming(
        case_id,
        stated | ({"evidence_digest": digest_of(traces)} if traces else {}),
        traces=traces,
        exported_hash=exported[0] if exported else None,
        possible_inputs={} if "input" in given or traces else others,
    )


def _refuse_newer(version: Any) -> None:
    """A row that was added to an export by hand has none."""
    if (text := str(version)).isdecimal() and int(text) > EXPORT_VERSION:
        message = f"The export has format version {text}, and this Replayproof reads up to {EXPORT_VERSION}."
        raise Refusal("format_unsupported", f"{message} Upgrade Replayproof.")


def _case_id(given: dict[str, Any], said: str | None) -> str:
    case_id = _text(given.get("case_id"), "case_id")
    # An export may hold cases that have only an id. Elsewhere such a row is a note or a total.
    if said is None and (case_id is None or ("input" in given and "case_hash" not in given)):
        raise ValueError("This case has no input. Fill in `input`, or remove the case.")
    if case_id is None:
        return "case-" + hashlib.sha256(json.dumps(said).encode()).hexdigest()[:12]
    if len(case_id) > 200:
        raise ValueError("The case_id is over 200 characters. Shorten it.")
    return case_id


def _text(value: Any, name: str) -> str | None:
    if value is None or isinstance(value, str):
        return value or None
    if isinstance(value, dict | list) and name != "expected_output":
        raise ValueError(f"`{name}` must be text, not a JSON object or list.")
    return json.dumps(value, ensure_ascii=False)


def _attributes(given: Any) -> dict[str, Any]:
    try:
        attributes = json.loads(given) if isinstance(given, str) and given else given or {}
    except (ValueError, RecursionError):
        attributes = None
    if not isinstance(attributes, dict):
        raise ValueError('`attributes` must be a JSON object, such as {"topic": "billing"}.')
    return attributes

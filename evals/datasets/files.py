"""Import and export cases as CSV, JSON lines or JSON.

A file is read whole, or refused with the line and the cause. The reader accepts what spreadsheets and chat
models produce, such as other column names or a title above the header. Every export can be imported again.
"""

import csv
import gzip
import hashlib
import io
import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any, Literal

from evals.datasets.cases import (
    EXPECTED,
    MAX_CASES,
    CaseTraces,
    canonical_json,
    case_traces,
    read_expected_calls,
    traces_digest,
)
from evals.datasets.drafts import MAX_SPAN_BYTES, IncomingCase
from evals.models.datasets import CaseFields
from portal.core.csv_escape import escape_cell, unescape_cell
from portal.traces.fragments import split_by_trace
from portal.traces.limits import UnreadableTraces
from portal.traces.otlp import decode_protobuf, decompress
from portal.traces.values import safe_value
from replayproof.common import wire
from replayproof.common.refusals import Refusal
from replayproof.common.text import decode_text

MAX_FILE_BYTES = wire.MAX_CASE_FILE_BYTES
LIMITS = f"{MAX_CASES:,} cases and {wire.CASE_FILE_LIMITS}"
MAX_COLUMNS = 200
SEPARATORS = ",;\t|"
HEADER_WITHIN = 30
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BETWEEN = re.compile(r"[\s,\ufeff]*")

# The names are in order of preference. If a file has two of one field, the later becomes an attribute.
COLUMN_NAMES = {
    "case_id": ("case_id", "id", "case", "test_id"),
    "input": ("input", "question", "prompt", "query", "user_message", "message"),
    "expected_output": (
        *("expected_output", "expected_answer", "expected_response", "expected"),
        *("ground_truth", "reference", "ideal", "target", "answer"),
    ),
    "expected_calls": ("expected_calls", "expected_tool_calls", "expected_tools"),
    "expected_label": ("expected_label", "label"),
    "attributes": ("attributes",),
    # These are written by an export.
    "traces": ("traces",),
    "case_hash": ("case_hash",),
    "export_version": ("replayproof_export_version",),
}
# The long name keeps a user's own column from being mistaken for it. The first release's exports lack it.
VERSION_COLUMN, EXPORT_VERSION = COLUMN_NAMES["export_version"][0], 1
ExportFormat = Literal["jsonl", "csv"]
EXPORTED_FIELDS = ("case_id", "input", *EXPECTED, "attributes")
SPANS_KEY = "otlp_gzip_base64"

# The limit on the file's size already bounds a cell, so the csv module's much lower limit is lifted.
csv.field_size_limit(2**30)


@dataclass
class CaseFile:
    cases: list[IncomingCase] = field(default_factory=list)
    repeats: int = 0
    # The field that each column was read as, or None if it became an attribute.
    columns: dict[str, str | None] = field(default_factory=dict)


def unreadable(message: str, line: int | None = None) -> Refusal:
    return Refusal(
        "unreadable_file", f"Line {line:,}: {message}" if line else message, field="content_base64"
    )


def too_large() -> Refusal:
    message = f"A file may hold {LIMITS}. Split it, and import each part."
    return Refusal("too_large", message, 413, field="content_base64")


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
        return decode_text(data)
    except UnicodeDecodeError as error:
        message = 'This is not UTF-8 or UTF-16 text. Save the file as "CSV UTF-8", or as JSON in UTF-8.'
        raise unreadable(message, data.count(b"\n", 0, error.start) + 1) from None


def read_cases(text: str) -> CaseFile:
    # Old Windows tools end a file with Ctrl-Z.
    text = _unfenced(text.lstrip("\ufeff").removesuffix("\x1a"))
    if not text.strip():
        raise unreadable("The file is empty. Give CSV with a header row, or JSON lines.")
    records = json_records(text) if text.lstrip().startswith(("{", "[")) else csv_records(text)
    found, span_bytes = CaseFile(), 0
    seen: dict[str, tuple[int, str]] = {}
    for number, (line, record) in enumerate(records, 1):
        if number > MAX_CASES:
            raise too_large()
        fields = fields_of(record)
        found.columns |= {name: fields.get(name) for name in record}
        try:
            case = _read_case(record, fields, MAX_SPAN_BYTES - span_bytes)
        except ValueError as error:
            raise unreadable(str(error), line) from None
        span_bytes += sum(len(protobuf) for _, protobuf in case.traces or [])
        content = canonical_json(case.stated)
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
    """Remove the Markdown code fence that chat models add, without changing the line numbers."""
    whole = text.strip()
    if whole.startswith("```") and whole.endswith("\n```"):
        return whole[whole.index("\n") : -3]
    return text


def _read_case(record: dict[str, Any], fields: dict[str, str], most_span_bytes: int) -> IncomingCase:
    given = {fields[name]: value for name, value in record.items() if name in fields}
    _refuse_newer_format(given.get("export_version"))
    stated: dict[str, Any] = {
        name: _text(given[name], name)
        for name in ("input", "expected_output", "expected_label")
        if name in given
    }
    if "expected_calls" in given:
        calls = given["expected_calls"]
        stated["expected_calls"] = None if calls in (None, "") else read_expected_calls(calls)
    others = {
        "_".join(name.lower().split()): value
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
    return IncomingCase(
        case_id,
        stated | ({"evidence_digest": traces_digest(traces)} if traces else {}),
        traces=traces,
        exported_hash=exported[0] if exported else None,
        possible_inputs={} if "input" in given or traces else others,
    )


def _refuse_newer_format(version: Any) -> None:
    """A row that someone added to an export by hand has no version."""
    if (text := str(version)).isdecimal() and int(text) > EXPORT_VERSION:
        message = f"The export has format version {text}, and this Replayproof reads up to {EXPORT_VERSION}."
        raise Refusal("format_unsupported", f"{message} Upgrade Replayproof.", field="content_base64")


def _case_id(given: dict[str, Any], case_input: str | None) -> str:
    case_id = _text(given.get("case_id"), "case_id")
    # An export may hold cases that have only an id. In other files, such a row is a note or a total.
    if case_input is None and (case_id is None or ("input" in given and "case_hash" not in given)):
        raise ValueError("This case has no input. Fill in `input`, or remove the case.")
    if case_id is None:
        return "case-" + hashlib.sha256(json.dumps(case_input).encode()).hexdigest()[:12]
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


def fields_of(names: Iterable[str]) -> dict[str, str]:
    """Map each column name to the field that it stands for, ignoring letter case, spaces and punctuation."""
    given = {_normalised_name(name): name for name in names}
    found = {}
    for meaning, known in COLUMN_NAMES.items():
        if name := next((given[key] for each in known if (key := each.replace("_", "")) in given), None):
            found[name] = meaning
    return found


def _has_id_or_input(names: Iterable[str]) -> bool:
    return bool({"case_id", "input"} & set(fields_of(names).values()))


def _normalised_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def repeated_name(names: Iterable[str]) -> str | None:
    seen = set()
    for name in filter(str.strip, names):
        if (key := _normalised_name(name) or name) in seen:
            return name[:80]
        seen.add(key)
    return None


def csv_records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    candidates = [found for separator in SEPARATORS if (found := _find_header(text, separator))]
    if not candidates:
        raise unreadable(
            f"None of the first {HEADER_WITHIN} rows names the columns. Add a header row with `input` or "
            "`case_id`, and separate columns with commas, semicolons, tabs or |. For JSON, remove whatever "
            "stands before the first { or [."
        )
    separator, header_line, header = max(
        candidates, key=lambda found: (len(fields_of(found[2])), len(found[2]))
    )
    if len(header) > MAX_COLUMNS:
        raise unreadable(f"There are over {MAX_COLUMNS} columns. Remove some.", header_line)
    if name := repeated_name(header):
        raise unreadable(f"Two columns are named {name}. Rename one.", header_line)
    # Our own export has escaped formulas to restore, and any spaces in it are intended.
    clean = unescape_cell if "case_hash" in fields_of(header).values() else _tidy
    for line, cells in _csv_rows(text, separator):
        if line <= header_line or [cell.strip() for cell in cells] == header:
            continue
        named = list(zip_longest(header, cells, fillvalue=""))
        if any(cell.strip() for name, cell in named if not name):
            raise unreadable(
                f"A cell has no column name above it. Name the column, or put quotes around text that holds "
                f"{separator!r}.",
                line,
            )
        yield line, {name: clean(cell) for name, cell in named if name}


def _find_header(text: str, separator: str) -> tuple[str, int, list[str]] | None:
    """A row with a single cell may be just a title, so a later row with more cells is preferred."""
    found = []
    # With the wrong separator, valid quotes look broken.
    with suppress(Refusal):
        for line, cells in islice(_csv_rows(text, separator), HEADER_WITHIN):
            names = [cell.strip() for cell in cells]
            if _has_id_or_input(names):
                found.append((separator, line, names))
                if sum(map(bool, names)) > 1:
                    return found[-1]
    return found[0] if found else None


def _csv_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        message = f'A quoted cell does not end properly ({error}). Close it, and write a " inside it as "".'
        raise unreadable(message, line) from None


def _tidy(cell: str) -> str:
    return cell.replace("\r\n", "\n").replace("\r", "\n").strip()


def json_records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each case's line number and object. Cases inside a wrapper all get the wrapper's line."""
    for line, value in _json_values(text):
        for record in _unwrapped(value):
            if not isinstance(record, dict):
                raise unreadable('A case must be a JSON object, such as {"input": "Hello"}.', line)
            if name := repeated_name(record):
                raise unreadable(f"Two keys are named {name}. Rename one.", line)
            yield line, record


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object_without_repeats, strict=False)


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    position, counted, line, in_array = 0, 0, 1, False
    while (between := _BETWEEN.match(text, position)) and (position := between.end()) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        # Step through an array instead of decoding it whole, so that each case has its own line number.
        if text[position] == ("]" if in_array else "["):
            position, in_array = position + 1, not in_array
            continue
        try:
            value, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            message = f"This is not valid JSON at column {error.colno} ({error.msg}). Mend or remove it."
            raise unreadable(message, error.lineno) from None
        except RecursionError:
            raise unreadable("The JSON is nested too deeply. Flatten it.", line) from None
        except ValueError as error:
            raise unreadable(f"This JSON cannot be read ({error}). Mend or remove it.", line) from None
        yield line, value
    if in_array:
        raise unreadable("The JSON array has no closing ], so the file may be cut off. Save it again.")


def _unwrapped(value: Any) -> list[Any]:
    """The cases inside a wrapper such as `{"cases": [...]}`, or else the value itself."""
    if isinstance(value, dict) and not _has_id_or_input(value):
        lists = [inner for inner in value.values() if isinstance(inner, list) and inner]
        if len(lists) == 1 and isinstance(lists[0][0], dict) and fields_of(lists[0][0]):
            return lists[0]
    return [value]


def export_cases(cases: Iterable[CaseFields], form: ExportFormat, first_page: bool) -> str:
    if form == "jsonl":
        rows = (_exported_row(case) | {"traces": write_traces(case_traces(case))} for case in cases)
        return "".join(json.dumps(row) + "\n" for row in rows)
    text = io.StringIO()
    # Every cell is quoted, or its leading spaces would be lost when the file is imported.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    if first_page:
        # Without a byte-order mark, Excel reads UTF-8 as the local code page.
        text.write("\ufeff")
        writer.writerow([*EXPORTED_FIELDS, "case_hash", VERSION_COLUMN])
    writer.writerows(map(_exported_cell, _exported_row(case).values()) for case in cases)
    return text.getvalue()


def _exported_row(case: CaseFields) -> dict[str, Any]:
    marks = {"case_hash": case.content_hash, VERSION_COLUMN: EXPORT_VERSION}
    return {name: getattr(case, name) for name in EXPORTED_FIELDS} | marks


def _exported_cell(value: Any) -> str:
    return escape_cell(
        json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict | int) else value or ""
    )


def write_traces(traces: CaseTraces) -> list[dict[str, str]]:
    return [
        {"run_id": run_id, SPANS_KEY: b64encode(gzip.compress(protobuf, 6, mtime=0)).decode()}
        for run_id, protobuf in traces
    ]


def read_traces(given: Any, most_bytes: int) -> CaseTraces:
    """Decode what `write_traces` wrote. Raises ValueError."""
    traces = []
    for run in given if isinstance(given, list) else [given]:
        try:
            run_id, protobuf = run["run_id"], decompress(b64decode(run[SPANS_KEY], validate=True))
            # Parse them as ingest does, so that a file cannot bring in spans that no stored run could have.
            fragment = split_by_trace(decode_protobuf(protobuf)).fragments[run_id]
        except (KeyError, TypeError, ValueError, UnreadableTraces):
            raise ValueError("`traces` is not as an export wrote it. Export again, or remove it.") from None
        if (most_bytes := most_bytes - len(protobuf)) < 0:
            raise ValueError("The traces up to here are too large for one import. Split the file.")
        traces.append((run_id, fragment.to_bytes()))
    return traces

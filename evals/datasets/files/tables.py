"""CSV as spreadsheets save it: any common separator, a title above the header, empty rows."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any

from evals.datasets.files.columns import fields_of, repeated_name, unreadable
from portal.core.csv_escape import unescape_cell
from replayproof.common.refusals import Refusal

SEPARATORS = ",;\t|"
HEADER_WITHIN = 30
MAX_COLUMNS = 200

# The file's own limit bounds a cell.
csv.field_size_limit(2**30)


def table_records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's first line, and its cells by column name."""
    candidates = [found for separator in SEPARATORS if (found := _header(text, separator))]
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
    # Only our own export has guards to take off, and spaces that are known to be meant.
    clean = unescape_cell if "case_hash" in fields_of(header).values() else _tidy
    for line, cells in _rows(text, separator):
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


def _tidy(cell: str) -> str:
    return cell.replace("\r\n", "\n").replace("\r", "\n").strip()


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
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


def _header(text: str, separator: str) -> tuple[str, int, list[str]] | None:
    """The first row that names a case's id or input. One with a single cell may be just a title."""
    found = []
    # With the wrong separator, quotes look broken.
    with suppress(Refusal):
        for line, cells in islice(_rows(text, separator), HEADER_WITHIN):
            names = [cell.strip() for cell in cells]
            if {"case_id", "input"} & set(fields_of(names).values()):
                found.append((separator, line, names))
                if sum(map(bool, names)) > 1:
                    return found[-1]
    return found[0] if found else None

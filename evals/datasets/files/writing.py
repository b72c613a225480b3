"""Cases as JSON lines, or as CSV that is safe to open in a spreadsheet. Both read back in."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any, Literal

from evals.datasets.cases import EXPECTED
from evals.datasets.files.columns import EXPORT_VERSION, VERSION_COLUMN
from evals.datasets.files.traces import write_traces
from evals.datasets.versions import item_traces
from evals.models.datasets import CaseFields
from portal.core.csv_escape import escape_cell

Format = Literal["jsonl", "csv"]
FIELDS = ("case_id", "input", *EXPECTED, "attributes")


def export(cases: Iterable[CaseFields], form: Format, first_page: bool) -> str:
    if form == "jsonl":
        rows = (_row(case) | {"traces": write_traces(item_traces(case))} for case in cases)
        return "".join(json.dumps(row) + "\n" for row in rows)
    text = io.StringIO()
    # Quoted, or a cell's leading space would be lost on the way back.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    if first_page:
        # Without the mark, Excel reads UTF-8 as the local code page.
        text.write("\ufeff")
        writer.writerow([*FIELDS, "case_hash", VERSION_COLUMN])
    writer.writerows(map(_cell, _row(case).values()) for case in cases)
    return text.getvalue()


def _row(case: CaseFields) -> dict[str, Any]:
    marks = {"case_hash": case.content_hash, VERSION_COLUMN: EXPORT_VERSION}
    return {name: getattr(case, name) for name in FIELDS} | marks


def _cell(value: Any) -> str:
    return escape_cell(
        json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict | int) else value or ""
    )

"""Labels as CSV or JSON lines."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any, Literal

from annotations.schemas.judgments import AnnotationView
from portal.core.csv_escape import escape_cell_one_way

Format = Literal["csv", "jsonl"]


def export(annotations: Iterable[AnnotationView], form: Format, first_page: bool) -> str:
    rows = [each.model_dump(mode="json") for each in annotations]
    if form == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows)
    text = io.StringIO()
    writer = csv.writer(text)
    if first_page:
        # Without the mark, Excel reads UTF-8 as the local code page.
        text.write("\ufeff")
        writer.writerow(AnnotationView.model_fields)
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False)
    return escape_cell_one_way(value) if isinstance(value, str) else value

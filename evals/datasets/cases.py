"""What a case holds, and the hashes of it. No hash covers a name, a time, a project or a source."""

import hashlib
import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from evals.models.datasets import CaseFields

MAX_CASES = 10_000

EXPECTED = ("expected_output", "expected_calls", "expected_label")
CONTENT = ("input", *EXPECTED, "attributes", "evidence_digest")
PROVENANCE = ("source", "subject_kind", "subject_ref", "run_revisions")
# Everything that goes from a draft case to its frozen copy.
COPIED = ("case_id", *CONTENT, *PROVENANCE, "evidence_id", "content_hash")


def canonical(value: Any) -> str:
    return json.dumps(_whole_numbers(value), sort_keys=True, separators=(",", ":"))


def _whole_numbers(value: Any) -> Any:
    """JSON does not tell 1 from 1.0, and PostgreSQL hands 1e20 back as an integer."""
    if isinstance(value, dict):
        return {key: _whole_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(inner) for inner in value]
    return int(Decimal(repr(value))) if isinstance(value, float) and value.is_integer() else value


def case_hash(case: CaseFields) -> str:
    content = {name: getattr(case, name) for name in ("case_id", *CONTENT)}
    return hashlib.sha256(canonical(content).encode()).hexdigest()


def version_hash(case_hashes: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(case_hashes)).encode()).hexdigest()


def changed_fields(before: CaseFields, after: CaseFields) -> list[str]:
    return [
        name.removesuffix("_digest")
        for name in CONTENT
        if canonical(getattr(before, name)) != canonical(getattr(after, name))
    ]


def cases_counted(count: int) -> str:
    return f"{count:,} case{'' if count == 1 else 's'}"

"""The names that people give to a case's fields."""

import re
from collections.abc import Iterable

from replayproof.common.refusals import Refusal

# In order of preference. A name that loses to an earlier one becomes an attribute.
NAMES = {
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
# Named so that no column of a user's own is taken for it. The first release's exports have none.
VERSION_COLUMN, EXPORT_VERSION = NAMES["export_version"][0], 1


def unreadable(message: str, line: int | None = None) -> Refusal:
    return Refusal("unreadable_file", f"Line {line:,}: {message}" if line else message)


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def fields_of(names: Iterable[str]) -> dict[str, str]:
    """The field that each of these names stands for. Letter case, spaces and punctuation do not count."""
    given = {_squashed(name): name for name in names}
    found = {}
    for field, known in NAMES.items():
        if name := next((given[key] for each in known if (key := each.replace("_", "")) in given), None):
            found[name] = field
    return found


def repeated_name(names: Iterable[str]) -> str | None:
    seen = set()
    for name in filter(str.strip, names):
        if (key := _squashed(name) or name) in seen:
            return name[:80]
        seen.add(key)
    return None


def attribute_name(name: str) -> str:
    return "_".join(name.lower().split())

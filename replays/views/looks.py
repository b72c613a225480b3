"""How trials and writes are shown. A state has a word and a sign, and only then a colour."""

import json
from typing import NamedTuple

from portal.core.pages.wording import pairs, text
from replays.engine.reporting.wording import STATUS


class Look(NamedTuple):
    word: str
    sign: str
    tone: str


LOOKS = {
    "passed": Look(STATUS["passed"], "✓", "good"),
    "failed": Look(STATUS["failed"], "✗", "bad"),
    "crashed": Look(STATUS["crashed"], "✗", "bad"),
    "no_verdict": Look(STATUS["no_verdict"], "?", ""),
    "invalid": Look(STATUS["invalid"], "!", "warning"),
    "not_graded": Look("not graded", "?", ""),
    "skipped": Look("skipped on purpose", "–", "warning"),
    "hidden": Look("hidden: blind review", "•", ""),
    "waiting": Look("not finished", "…", "waiting"),
    "not_run": Look("not run", "–", "waiting"),
}


def plain_arguments(canonical: str) -> str:
    """A write's arguments without their brackets and quotes."""
    given = json.loads(canonical)
    return ", ".join(f"{name}: {text(value)}" for name, value in pairs(given)) or (
        text(given) if given else ""
    )

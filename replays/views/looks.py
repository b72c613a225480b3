"""How each state of a trial is shown: by a word and a sign, and only then by colour."""

from typing import NamedTuple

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
    "hidden": Look("hidden: blind review", "•", ""),
    "waiting": Look("not finished", "…", "waiting"),
    "not_run": Look("not run", "–", "waiting"),
}

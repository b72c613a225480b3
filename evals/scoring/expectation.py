"""What a dataset's case expects. A rule that refers to it can score a run only as a trial of that case."""

import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from evals.scoring.outcome import Unscored
from evals.scoring.wording import clip

# How a config names each part.
OUTPUT, CALLS, LABEL = "case.expected_output", "case.expected_calls", "case.expected_label"
WORDS = {OUTPUT: "expected output", CALLS: "expected calls", LABEL: "expected label"}


@dataclass(frozen=True, slots=True)
class Expectation:
    """Holds only the parts that the evaluator reads, so that a change to another part loses no result."""

    expected_output: Any = None
    # An empty list expects no call. None says nothing about calls.
    expected_calls: list[dict[str, Any]] | None = None
    expected_label: Any = None

    def part(self, name: str) -> Any:
        return getattr(self, attribute_of(name))

    @property
    def digest(self) -> str:
        text = json.dumps([self.expected_output, self.expected_calls, self.expected_label], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def attribute_of(part: str) -> str:
    return part.removeprefix("case.")


def in_words(parts: Iterable[str], joint: str = " and ") -> str:
    return joint.join(WORDS[part] for part in parts)


def unusable(part: str, cause: str) -> Unscored:
    return Unscored(
        "expectation_invalid", clip(f"The case's {WORDS[part]} does not suit this rule: {cause}"), ()
    )


def lacking(expects: Collection[str], expected: Expectation | None) -> Unscored | None:
    """Why a rule that reads these parts of a case cannot be applied."""
    if not expects:
        return None
    if expected is None:
        reason = (
            f"It compares with a case's {in_words(expects)}, and there is no case here. "
            "Use it in an experiment on a dataset."
        )
        return Unscored("case_required", reason, ())
    if absent := [part for part in expects if expected.part(part) is None]:
        reason = f"The case has no {in_words(absent, ' or ')}. Add it and freeze a new version."
        return Unscored("expectation_missing", reason, ())
    return None

"""What scoring gives: a score, or the reason there is none."""

from collections.abc import Iterable
from dataclasses import dataclass

EVIDENCE_MISSING = "evidence_missing"


@dataclass(frozen=True, slots=True)
class Check:
    # Made from the config alone, and from the case if the config refers to one.
    description: str
    # None when the trace holds no evidence either way.
    held: bool | None
    # The only place in an outcome where trace content may appear.
    observed: str | None


@dataclass(frozen=True, slots=True)
class Score:
    value: float
    checks: tuple[Check, ...]
    level: str | None = None


@dataclass(frozen=True, slots=True)
class Unscored:
    code: str
    reason: str
    checks: tuple[Check, ...]


def evidence_missing(reasons: Iterable[str], checks: tuple[Check, ...]) -> Unscored:
    return Unscored(EVIDENCE_MISSING, " ".join(dict.fromkeys(reasons)), checks)


NO_RUNS = evidence_missing(["There is no run to score. Send its trace first."], ())

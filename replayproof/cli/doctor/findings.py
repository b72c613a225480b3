"""What one check of the set-up found."""

from dataclasses import dataclass
from typing import Literal, Self

from replayproof.common.refusals import Refusal

# A warning works in part. Skipped is not configured, or not checked: it says nothing either way.
Status = Literal["ok", "warning", "failed", "skipped"]

# A doctor that hangs would be one more fault.
PATIENCE_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    code: str
    # What was seen, then what to do about it.
    message: str

    @classmethod
    def of(cls, failure: Refusal) -> Self:
        return cls("failed", failure.code, failure.message)


def ok(message: str) -> Finding:
    return Finding("ok", "ok", message)


def not_configured(message: str) -> Finding:
    return Finding("skipped", "not_configured", message)


def not_checked(message: str) -> Finding:
    return Finding("skipped", "not_checked", message)

"""How a replay asks a model to judge, play the customer or simulate an answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from evals.scoring.judge.config import EvidenceClass
from evals.scoring.judge.redaction import Redactor


@dataclass(frozen=True, slots=True)
class Question:
    purpose: Literal["judge", "customer", "simulation"]
    # What the messages hold, for a content policy to allow or refuse.
    evidence: Sequence[EvidenceClass]
    # Instructions under the system's role, and recorded content under the user's.
    messages: Sequence[Mapping[str, str]]
    schema: Mapping[str, Any]
    max_completion_tokens: int = 2000
    # None for the configured one.
    model: str | None = None


class Models(Protocol):
    # Whoever builds a question passes recorded content through this.
    redactor: Redactor

    def ask(self, question: Question) -> str:
        """The reply's text. Raises Fault when there is none. Safe to call from several threads."""
        ...

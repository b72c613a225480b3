"""How a replay asks a model to judge, play the customer or simulate an answer."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

from evals.scoring.judge.config import EvidenceClass
from evals.scoring.judge.redaction import Redactor

Purpose = Literal["judge", "customer", "simulation"]


@dataclass(frozen=True, slots=True)
class ModelQuestion:
    purpose: Purpose
    # What the messages hold, for a content policy to allow or refuse.
    evidence: Sequence[EvidenceClass]
    # Instructions under the system's role, and recorded content under the user's.
    messages: Sequence[Mapping[str, str]]
    schema: Mapping[str, Any]
    max_completion_tokens: int = 2000
    # None for the configured one.
    model: str | None = None

    @classmethod
    def about(
        cls,
        purpose: Purpose,
        evidence: Sequence[EvidenceClass],
        instructions: str,
        content: Any,
        schema: Mapping[str, Any],
        redactor: Redactor,
    ) -> Self:
        data = json.dumps(_redacted(content, redactor), ensure_ascii=False)
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": data}]
        return cls(purpose, evidence, messages, schema)


class ModelClient(Protocol):
    # Whoever builds a question passes recorded content through this.
    redactor: Redactor

    def ask(self, question: ModelQuestion) -> str:
        """The reply's text. Raises Fault when there is none. Safe to call from several threads."""
        ...


def fields_in(reply: str) -> dict[str, Any]:
    """Empty when the reply is no JSON object."""
    try:
        fields = json.loads(re.sub(r"^```(?:json)?|```$", "", reply.strip()))
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _redacted(value: Any, redactor: Redactor) -> Any:
    """Value by value, since JSON's escapes would hide a match."""
    if isinstance(value, dict):
        return {_redacted(key, redactor): _redacted(item, redactor) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redactor) for item in value]
    text, removed = redactor.redact(str(value))
    return text if removed else value

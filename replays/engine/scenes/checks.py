"""A scene's check: a sentence for a judge, or an evaluator's own config."""

import hashlib
import json
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from evals.scoring.kinds import EvaluatorKind
from replays.engine.yaml_reading import Section

KINDS = {
    "judge": EvaluatorKind.DECISION_SCORE,
    "deterministic": EvaluatorKind.DETERMINISTIC,
    "trajectory": EvaluatorKind.TRAJECTORY,
}


class Check(Section):
    name: Annotated[str, Field(min_length=1)]
    judge: str | dict[str, Any] | None = None
    deterministic: dict[str, Any] | None = None
    trajectory: dict[str, Any] | None = None

    @field_validator("judge", mode="before")
    @classmethod
    def _check_judge(cls, given: Any) -> Any:
        if not (isinstance(given, dict) or (isinstance(given, str) and given.strip())):
            raise ValueError(
                "must be a sentence that should be true of the conversation, or a judge's config."
            )
        return given

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if sum(getattr(self, key) is not None for key in KINDS) != 1:
            raise ValueError("needs exactly one of judge, deterministic and trajectory.")
        return self

    @property
    def key(self) -> str:
        return next(key for key in KINDS if getattr(self, key) is not None)

    @property
    def kind(self) -> EvaluatorKind:
        return KINDS[self.key]

    @property
    def config_json(self) -> str:
        config = getattr(self, self.key)
        config = _yes_or_no(config) if isinstance(config, str) else config
        return json.dumps(config, sort_keys=True, ensure_ascii=False)

    @property
    def digest(self) -> str:
        """Tells whether a check was edited, and so whether a stored result still belongs to it."""
        text = json.dumps([self.key, getattr(self, self.key)], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def _yes_or_no(statement: str) -> dict[str, Any]:
    return {
        "question": f"Does this hold for the conversation? {statement}",
        "levels": [
            {"name": "pass", "description": "It holds.", "score": 1},
            {"name": "fail", "description": "It does not hold.", "score": 0},
        ],
        "evidence": ["messages", "tool_calls"],
    }

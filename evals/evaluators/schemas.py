"""The inputs and outputs of the operations on evaluators."""

import re
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from evals.models import EvaluatorVersion
from evals.scoring.kinds import EvaluatorKind, SubjectKind
from portal.core.registry.arguments import Arguments, Name


def _well_formed(evaluator_id: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", evaluator_id):
        raise ValueError("Use up to 64 letters, digits, underscores, dots and hyphens, as in refunds_2.")
    return evaluator_id


def _exact(version: Any) -> Any:
    if isinstance(version, bool) or (isinstance(version, str) and not version.isdigit()):
        raise ValueError('Give an exact version number. "latest" is refused, since what it means can change.')
    return version


def _as_text(config: Any) -> Any:
    if not isinstance(config, str):
        raise ValueError("Give the config as a string that holds JSON.")
    return config


EvaluatorId = Annotated[str, AfterValidator(_well_formed)]
Version = Annotated[int, Field(ge=1, le=1_000_000), BeforeValidator(_exact)]


class EvaluatorRef(Arguments):
    evaluator_id: EvaluatorId
    version: Version = Field(description="An exact version number.")

    def __str__(self) -> str:
        return f"{self.evaluator_id} version {self.version}"

    @property
    def handle(self) -> str:
        return f"{self.evaluator_id}@{self.version}"


class EvaluatorDefinition(Arguments):
    evaluator_id: EvaluatorId = Field(description="An id that exists gets its next version.")
    display_name: Name | None = Field(None, description="Defaults to the last version's, or the id.")
    metric_name: Name | None = Field(None, description="Defaults to the last version's, or the id.")
    description: str = Field("", max_length=2000)
    kind: EvaluatorKind
    config_json: Annotated[str, BeforeValidator(_as_text)] = Field(description="The rule, as JSON text.")
    subject_kind: SubjectKind | None = Field(None, description="What the preview tries it on.")


class EvaluatorView(BaseModel):
    evaluator_id: str
    version: int
    display_name: str
    metric_name: str
    description: str
    kind: EvaluatorKind
    config_json: str
    subject_kind: SubjectKind
    model: str | None = Field(description="The model that a judge is pinned to.")
    rule: list[str] = Field(description="The config in sentences.")
    created_by: str
    created_at: datetime

    @classmethod
    def of(cls, version: EvaluatorVersion) -> Self:
        stored = {name: getattr(version, name) for name in cls.model_fields.keys() - {"rule"}}
        return cls(**stored, rule=[version.scorer.summary, *version.scorer.description])

    def definition(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"created_by", "created_at"}, exclude_none=True)

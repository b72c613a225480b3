from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from evals.schemas.evaluators import EvaluatorRef
from evals.scoring.kinds import SubjectKind
from portal.core.registry.arguments import Arguments


class BackfillRef(Arguments):
    backfill_id: UUID


class BackfillView(BaseModel):
    backfill_id: UUID
    evaluator: EvaluatorRef
    subject_kind: SubjectKind
    filter: dict[str, Any]
    rescore: bool = Field(False, description="Whether subjects with a stale result are scored again.")
    status: Literal["running", "done"]
    total: int
    scored: int = Field(description="Subjects that have a result, the reused ones included.")
    reused: int = Field(description="Subjects that had their result already.")
    unmeasurable: int = Field(description="Subjects that lack the evidence. They get no new result.")
    refused: int = Field(description="Subjects that could not be tried.")
    refusal: str | None = Field(description="Why, for one of those.")
    requested_by: str
    created_at: datetime
    finished_at: datetime | None

    @property
    def finished(self) -> int:
        return self.scored + self.unmeasurable + self.refused

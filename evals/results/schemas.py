"""How the API shows results, and tries that gave no verdict."""

import operator
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field

from evals.budgets.schemas import CallView
from evals.evaluators.schemas import EvaluatorRef
from evals.models import Result, Unmeasurable
from evals.models.results import Measurement
from evals.results.subjects import proof_path
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor

Rescore = Annotated[
    bool,
    Field(
        description="Score again what has changed since its result. A result that is not stale is reused.",
        # Left out when false, so that idempotency keys from before this field existed still match.
        exclude_if=operator.not_,
    ),
]


class CheckView(BaseModel):
    description: str
    held: bool | None = Field(description="Null when the trace holds no evidence either way.")
    observed: str | None = Field(description="What the trace showed. Needs `traces:read`.")


class Provenance(BaseModel):
    subject_kind: SubjectKind
    subject_ref: str
    evaluator: EvaluatorRef
    run_revisions: dict[str, int] = Field(description="Each run that was read, and its revision then.")
    expectation: str | None = Field(
        description="The digest of what a case expected, if the evaluator compared with one."
    )
    judge: CallView | None = Field(None, description="The model call that gave a judge's result.")


class MeasurementView(BaseModel):
    provenance: Provenance
    occurred_at: datetime | None = Field(description="When the subject happened.")
    evaluated_at: datetime = Field(description="When it was scored.")
    stale: bool = Field(
        description="True once the subject has gained spans or turns. Feedback counts only if it is read."
    )
    checks: list[CheckView]
    proof_url: str


def _common(actor: Actor, row: Measurement) -> dict[str, Any]:
    """The fields of `MeasurementView`. The row must have been annotated with `stale`."""
    hidden = {} if actor.reads_traces else {"observed": None}
    return {
        "provenance": {
            "subject_kind": row.subject_kind,
            "subject_ref": row.subject_ref,
            "evaluator": row.evaluator.ref,
            "run_revisions": row.run_revisions,
            "expectation": row.expectation or None,
        },
        "occurred_at": row.occurred_at,
        "evaluated_at": row.evaluated_at,
        "stale": vars(row)["stale"],
        "checks": [check | hidden for check in row.checks],
        "proof_url": actor.base_url + proof_path(actor.project, row.subject_kind, row.subject_ref),
    }


class ResultView(MeasurementView):
    numeric_value: float
    level: str | None
    metric_name: str
    origin: str = Field(description="The key, agent or person that asked for it.")
    replaced: bool = Field(description="True when a later result counts in its place.")

    @classmethod
    def of(cls, actor: Actor, result: Result) -> Self:
        common = _common(actor, result)
        common["provenance"]["judge"] = result.attempt and CallView.model_validate(result.attempt)
        return cls(
            numeric_value=result.numeric_value,
            level=result.level,
            metric_name=result.evaluator.metric_name,
            origin=result.origin,
            replaced=vars(result).get("replaced", False),
            **common,
        )


class UnmeasurableView(MeasurementView):
    code: str
    reason: str

    @classmethod
    def of(cls, actor: Actor, miss: Unmeasurable) -> Self:
        return cls(code=miss.code, reason=miss.reason, **_common(actor, miss))

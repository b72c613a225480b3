"""The inputs and outputs of the operations on sampling rules and jobs."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from evals.budgets.schemas import Dollars
from evals.evaluators.schemas import EvaluatorRef
from evals.models import Job
from evals.scoring.kinds import SubjectKind
from portal.core.registry.arguments import Arguments
from portal.runs.filters import ContentFilter


class RuleRef(Arguments):
    rule_id: UUID = Field(description="A UUID of your choice. One that exists is replaced.")


class RuleDefinition(RuleRef):
    evaluator: EvaluatorRef
    subject_kind: SubjectKind | None = Field(None, description="By default, what the evaluator was made for.")
    sampling_rate: float = Field(
        ge=0, le=1, description="The share of matching runs or conversations, from 0 to 1."
    )
    per_tick_limit: int = Field(
        50, ge=0, le=5000, description="The most jobs that the sampler starts at a time."
    )
    enabled: bool = True
    filter: ContentFilter = ContentFilter()
    lookback_hours: int = Field(
        24,
        ge=0,
        le=24 * 90,
        description="Runs that arrived this long before the rule starts are eligible too.",
    )
    conversation_idle_minutes: int = Field(
        30, ge=0, le=7 * 24 * 60, description="A conversation is over when its last turn is this old."
    )


class Forecast(BaseModel):
    """Estimates. Each is null when there is nothing to base it on."""

    eligible_a_day: float | None = Field(description="From the runs of the last seven days.")
    jobs_a_day: float | None
    usd_a_day: Dollars | None = Field(description="At the mean cost of this version's past calls.")
    most_usd_a_day: Dollars | None = Field(description="If each job's call cost its whole reservation.")


class Origin(BaseModel):
    kind: str = Field(description="key, agent, person or workspace.")
    origin: str
    name: str
    active: bool = Field(description="When false, new jobs are charged to the workspace.")


class RuleBudget(BaseModel):
    """The operation limit that the rule's next job is charged to."""

    origin: str
    status: Literal["unlimited", "available", "budget_exceeded", "limits_unavailable"]
    writes_left: int | None


class RuleView(BaseModel):
    rule_id: UUID
    evaluator: EvaluatorRef
    subject_kind: SubjectKind
    sampling_rate: float
    per_tick_limit: int
    enabled: bool
    active: bool = Field(description="Enabled, with a rate and a limit above zero.")
    filter: dict[str, Any]
    lookback_hours: int
    conversation_idle_minutes: int
    budget_origin: Origin
    budget: RuleBudget
    updated_at: datetime


class PlanAdmission(BaseModel):
    """The monthly allowance when the job was charged or last refused, and now. Null is unknown."""

    status: Literal["admitted", "refused", "unavailable"]
    period: str | None
    admission_used: int | None
    admission_limit: int | None = Field(description="Also null when there was no limit.")
    plan_revision: int | None
    current_period: str | None = None
    current_used: int | None = None
    current_limit: int | None = None
    resets_at: datetime | None = None


class JobView(BaseModel):
    """The state of a job. It names no subject, score or proof page."""

    job_id: UUID
    work_id: str
    rule_id: UUID
    evaluator: EvaluatorRef
    status: Job.Status
    retry_reason: str | None
    explanation: str | None
    next_attempt_at: datetime | None
    origin: str | None = Field(description="Whom it was charged to. Null until it first starts.")
    plan_admission: PlanAdmission | None
    created_at: datetime
    finished_at: datetime | None

"""The arguments and answers of the gate operations."""

from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, Field, model_validator

from evals.evaluators.schemas import EvaluatorId, Version
from evals.models import GateDecision, GateVersion
from evals.scoring.gates.definition import GateConditions, WriteCondition
from evals.scoring.gates.records import GateOutcome, SideName
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.registry.arguments import Arguments, Name, Window, field_error
from portal.runs.attributes import AttributeValues
from portal.runs.filters import RunFilter, Text

GateId = EvaluatorId


class GateDefinition(GateConditions):
    gate_id: GateId = Field(description="An id that exists gets its next version.")
    name: Name | None = Field(None, description="Defaults to the last version's, or the id.")
    description: str = Field("", max_length=2000)


class GateRef(Arguments):
    gate_id: GateId
    version: Version | None = Field(None, description="By default, the newest.")


class ProductionRuns(Window):
    """A window of production. It cannot filter by score or status, which would pick the runs that pass."""

    attributes: AttributeValues | None = Field(None, description='Such as {"release": "1.4"}.')
    tool: Text | None = Field(None, description="The name of a tool that the run called.")

    @property
    def run_filter(self) -> RunFilter:
        return RunFilter.model_validate(self.model_dump(exclude_none=True))


class SideSelection(Arguments):
    """A replay, an experiment's variant, or production runs."""

    replay_id: UUID | None = None
    experiment_id: Text | None = None
    variant: Text | None = None
    production: ProductionRuns | None = Field(None, description="An empty object is all of production.")

    @model_validator(mode="after")
    def _refuse_all_but_one(self) -> Self:
        given = [part for part in (self.replay_id, self.experiment_id, self.production) if part is not None]
        if len(given) != 1 or (self.experiment_id is None) != (self.variant is None):
            raise ValueError("Give exactly one of: replay_id, experiment_id with variant, or production.")
        return self


class GateCheck(GateRef):
    candidate: SideSelection
    baseline: SideSelection | None = None
    release: Name | None = Field(None, description="What is being released, such as a version or a commit.")

    @model_validator(mode="after")
    def _refuse_comparing_with_itself(self) -> Self:
        if self.candidate == self.baseline:
            raise field_error(
                "baseline", "The baseline is the candidate itself, which can never regress. Name another."
            )
        return self


class DecisionRef(Arguments):
    decision_id: UUID


class GateView(BaseModel):
    gate_id: str
    version: int
    name: str
    description: str
    conditions: list[dict[str, Any]]
    accept_client_reported: bool
    rule: list[str] = Field(description="The conditions in sentences.")
    origin: str
    created_by: str
    created_at: datetime

    @classmethod
    def of(cls, gate: GateVersion) -> Self:
        rule = [f"{condition}." for condition in gate.rules.conditions]
        return cls.model_validate(vars(gate) | gate.rules.model_dump(mode="json") | {"rule": rule})

    def definition(self) -> dict[str, Any]:
        shown = {"gate_id", "version", "name", "description", "accept_client_reported", "rule"}
        return self.model_dump(include=shown)


class ListedDecision(BaseModel):
    decision_id: UUID
    gate_id: str
    version: int
    gate_name: str
    outcome: GateOutcome | None = Field(
        description="Null while it rests on a run that you have yet to review blind."
    )
    release: str | None
    candidate_title: str
    baseline_title: str | None
    client_reported: bool = Field(description="Whether a client, and not the portal, ran any of the trials.")
    digest: str = Field(description="SHA-256 of the exported file's content.")
    format_version: int = Field(1, description="The version of the rules that decided it, now 3.")
    origin: str
    channel: str
    requested_by: str
    decided_at: datetime
    proof_url: str

    @staticmethod
    def columns(actor: Actor, row: GateDecision) -> dict[str, Any]:
        gate = {"gate_id": row.gate.gate_id, "version": row.gate.version, "gate_name": row.gate.name}
        url = actor.base_url + page_url(actor, "gate_decision", row.decision_id)
        return vars(row) | gate | {"proof_url": url}


class FigureView(BaseModel):
    label: str
    text: str
    side: SideName
    count: int = Field(description="The runs behind it.")
    proof_url: str


class FindingView(BaseModel):
    condition: str
    outcome: GateOutcome
    explanation: str
    value: float | None
    interval: tuple[float, float] | None
    figures: list[FigureView]
    nearest: str | None = Field(
        None, description="The recorded value nearest to one that no run has. It needs traces:read."
    )


def add_nearest_values(
    actor: Actor, rules: GateConditions, findings: list[dict[str, Any]], nearest: dict[str, str]
) -> None:
    if not actor.reads_traces:
        return
    for condition, finding in zip(rules.conditions, findings, strict=False):
        if isinstance(condition, WriteCondition) and condition.must == "never" and condition.key in nearest:
            finding["nearest"] = nearest[condition.key]


class SideView(BaseModel):
    kind: Literal["replay", "experiment", "production"]
    title: str
    selection: dict[str, Any]
    client_reported: bool


class DecisionView(ListedDecision):
    outcome: GateOutcome
    candidate: SideView
    baseline: SideView | None
    findings: list[FindingView]
    cautions: list[str]
    erased: bool = Field(False, description="Its evidence has lost text, so it can no longer be exported.")

    @classmethod
    def of(cls, actor: Actor, row: GateDecision) -> Self:
        decision, evidence = row.file.decision, row.file.evidence
        findings = [finding.model_dump() for finding in decision.findings]
        for number, finding in enumerate(findings, 1):
            for place, figure in enumerate(finding["figures"], 1):
                path = page_url(actor, "gate_evidence", row.decision_id, condition=number, figure=place)
                figure["proof_url"] = actor.base_url + path
        add_nearest_values(actor, row.file.rules, findings, row.nearest)
        sides = {role: side and dict(side) for role, side in evidence}
        return cls(
            **cls.columns(actor, row),
            **sides,
            findings=findings,
            cautions=row.file.cautions,
            erased=row.erasure_id is not None,
        )

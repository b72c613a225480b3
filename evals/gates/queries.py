"""Look up gates and decisions, and the reads on them, which hide a decision from a blind reviewer."""

from uuid import UUID

from django.db.models import QuerySet
from pydantic import BaseModel, Field

from evals.gates.release_series import ReleaseSeries, ReleaseSeriesQuery, scores_by_release
from evals.gates.schemas import DecisionRef, DecisionView, GateId, GateRef, GateView, ListedDecision
from evals.models import GateDecision, GateVersion
from evals.results.blind_review import TOTALS, blinding, hidden_among, hidden_notice, is_hidden_run
from evals.scoring.gates.records import GateEvidence, GateOutcome
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Name
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.core.versions import Versioned
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal, not_found

# An outcome that rests on at most this many runs gives their scores away.
FEW_RUNS = 10

GATES = Versioned(GateVersion, "gate")


def find_decision(actor: Actor, decision_id: UUID) -> GateDecision:
    found = GateDecision.of(actor.project).select_related("gate").filter(decision_id=decision_id).first()
    if not found:
        raise not_found("decision with this id", "Use an id from `replayproof evals gates decisions`.")
    refuse_blind_reviewer(actor, found.file.evidence)
    return found


def refuse_blind_reviewer(actor: Actor, evidence: GateEvidence) -> None:
    """Refuse the whole decision, because with some scores left out it would be a different decision."""
    if hidden_among(actor, _runs_read(evidence)):
        message = "This reads scores of runs that you have yet to review blind. Finish that queue first."
        raise Refusal("blind_review_pending", message, 403)


def hidden_decisions(actor: Actor, decisions: QuerySet[GateDecision]) -> set[int]:
    """The keys of the decisions that this actor may not open, and whose outcome a list must not show."""
    if (hidden := blinding.hidden_from(actor, TOTALS)) is None:
        return set()
    covered = set(StoredRun.of(actor.project).filter(is_hidden_run(hidden)).values_list("run_id", flat=True))
    rows = decisions.only("zstd_file").iterator(chunk_size=20) if covered else ()
    return {row.pk for row in rows if not covered.isdisjoint(_runs_read(row.file.evidence))}


def record_outcomes_seen(actor: Actor, decisions: QuerySet[GateDecision]) -> None:
    """Record that the actor has seen the scores behind each listed outcome that rests on only a few runs."""
    for row in decisions.only("zstd_file").iterator(chunk_size=20) if blinding.is_recording(actor) else ():
        if len(read := _runs_read(row.file.evidence)) <= FEW_RUNS:
            hidden_among(actor, read)


def _runs_read(evidence: GateEvidence) -> set[str]:
    return {
        run_id
        for _, side in evidence
        if side
        for readings in side.readings.values()
        for reading in readings
        if reading.value is not None or reading.set_aside is not None
        for run_id in reading.run_revisions
    }


class Gates(BaseModel):
    gates: list[GateView]
    pagination: Pagination


@register
class ListGates(Read[Paged, Gates]):
    """List each release gate's newest version."""

    name = "list_gates"
    route = "/evaluation/gates"
    command = "evals gates list"
    scopes = (Scope.EVALS_READ,)
    columns = ("gate_id", "version", "name", "created_by")

    def read(self, actor: Actor, arguments: Paged) -> Gates:
        rows, pagination = page_of(GATES.newest_of_each(actor.project), actor, arguments)
        return Gates(gates=list(map(GateView.of, rows)), pagination=pagination)


@register
class GetGate(Read[GateRef, GateView]):
    """Read one version of a release gate."""

    name = "get_gate"
    route = "/evaluation/gates/{gate_id}"
    command = "evals gates get"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: GateRef) -> GateView:
        return GateView.of(GATES.find(actor.project, arguments.gate_id, arguments.version))


class GateVersionQuery(Paged):
    gate_id: GateId


class GateVersions(BaseModel):
    versions: list[GateView]
    pagination: Pagination


@register
class ListGateVersions(Read[GateVersionQuery, GateVersions]):
    """List a release gate's versions, newest first."""

    name = "list_gate_versions"
    route = "/evaluation/gates/{gate_id}/versions"
    command = "evals gates versions"
    scopes = (Scope.EVALS_READ,)
    columns = ("version", "created_at", "created_by", "name")

    def read(self, actor: Actor, arguments: GateVersionQuery) -> GateVersions:
        GATES.find(actor.project, arguments.gate_id)
        rows, pagination = page_of(GATES.versions(actor.project, arguments.gate_id), actor, arguments)
        return GateVersions(versions=list(map(GateView.of, rows)), pagination=pagination)


class DecisionQuery(Paged):
    gate_id: GateId | None = None
    release: Name | None = None
    outcome: GateOutcome | None = None


class Decisions(BaseModel):
    decisions: list[ListedDecision]
    hidden: int = Field(
        description="Decisions that the `outcome` filter leaves out, since you are blind to them."
    )
    warning: str | None
    pagination: Pagination


@register
class ListGateDecisions(Read[DecisionQuery, Decisions]):
    """List the decisions of release gates, newest first."""

    name = "list_gate_decisions"
    route = "/evaluation/gate-decisions"
    command = "evals gates decisions"
    scopes = (Scope.EVALS_READ,)
    columns = ("decision_id", "gate_id", "version", "outcome", "release", "candidate_title")

    def read(self, actor: Actor, arguments: DecisionQuery) -> Decisions:
        equal = arguments.model_dump(include={"release"}, exclude_none=True)
        if arguments.gate_id:
            equal["gate__gate_id"] = GATES.find(actor.project, arguments.gate_id).gate_id
        found, hidden = GateDecision.of(actor.project).filter(**equal), set()
        if arguments.outcome:
            hidden = hidden_decisions(actor, found)
            found = found.filter(outcome=arguments.outcome).exclude(pk__in=hidden)
        rows, pagination = page_of(found.select_related("gate").defer("zstd_file"), actor, arguments)
        listed = found.filter(pk__in=[row.pk for row in rows])
        # The `outcome` filter has already left out the hidden ones, and reading a decision's file is slow.
        unseen = set() if arguments.outcome else hidden_decisions(actor, listed)
        record_outcomes_seen(actor, listed.exclude(pk__in=unseen))
        decisions = [
            ListedDecision(
                **ListedDecision.columns(actor, row) | ({"outcome": None} if row.pk in unseen else {})
            )
            for row in rows
        ]
        warning = hidden_notice(len(hidden), "decision") or hidden_notice(len(unseen), "outcome")
        return Decisions(decisions=decisions, hidden=len(hidden), warning=warning, pagination=pagination)


@register
class GetGateDecision(Read[DecisionRef, DecisionView]):
    """Read a decision, with what each of its conditions came to."""

    name = "get_gate_decision"
    route = "/evaluation/gate-decisions/{decision_id}"
    command = "evals gates decision"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: DecisionRef) -> DecisionView:
        return DecisionView.of(actor, find_decision(actor, arguments.decision_id))


class ExportedDecision(BaseModel):
    content: str = Field(description="The whole file.")
    pagination: Pagination


@register
class ExportGateDecision(Read[DecisionRef, ExportedDecision]):
    """Export a decision and every result that it read, as one file that `replayproof verify` checks."""

    name = "export_gate_decision"
    route = "/evaluation/gate-decisions/{decision_id}/export"
    command = "evals gates export"
    # The file holds the call arguments that write conditions name, which are trace text.
    scopes = (Scope.EVALS_READ, Scope.TRACES_READ)

    def read(self, actor: Actor, arguments: DecisionRef) -> ExportedDecision:
        row = find_decision(actor, arguments.decision_id)
        if row.erasure:
            message = (
                "Text was erased from this decision, so a file of it would not verify. Check the gate again."
            )
            raise Refusal("erased", f"{message} {row.erasure.notice}", 410)
        if any(side and side.audits for _, side in row.file.evidence):
            actor.require([Scope.SCORES_READ])
        return ExportedDecision(content=row.text, pagination=Pagination(next_cursor=None))


@register
class GetReleaseSeries(Read[ReleaseSeriesQuery, ReleaseSeries]):
    """List an evaluator version's mean score by release, newest first, for runs in a window."""

    name = "get_release_series"
    route = "/evaluation/release-series"
    command = "evals gates series"
    scopes = (Scope.EVALS_READ, Scope.TRACES_READ)
    columns = ("release", "scored", "missing", "crashed", "stale", "erased", "mean", "interval", "withheld")

    def read(self, actor: Actor, arguments: ReleaseSeriesQuery) -> ReleaseSeries:
        return scores_by_release(actor, arguments)

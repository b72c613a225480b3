from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet

from evals.blinding import blinding, covered_runs
from evals.gates.sources import in_batches
from evals.models import GateDecision, GateVersion
from evals.scoring.gates.evidence import Evidence
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.refusals import Refusal, did_you_mean, not_found
from portal.runs.models import StoredRun


def newest_gates(project: Project) -> QuerySet[GateVersion]:
    gates = GateVersion.of(project)
    return gates.exclude(Exists(gates.filter(gate_id=OuterRef("gate_id"), version__gt=OuterRef("version"))))


def gate_versions(project: Project, gate_id: str) -> QuerySet[GateVersion]:
    return GateVersion.of(project).filter(gate_id=gate_id).order_by("-version")


def find_gate(project: Project, gate_id: str, version: int | None = None) -> GateVersion:
    versions = gate_versions(project, gate_id)
    if found := (versions.filter(version=version) if version else versions).first():
        return found
    if newest := versions.first():
        raise not_found(f"version {version} of {gate_id}", f"Its newest is version {newest.version}.")
    hint = did_you_mean(gate_id, newest_gates(project).values_list("gate_id", flat=True))
    raise not_found("gate with this id", hint.strip() or "List the gates, or create it.")


def find_decision(actor: Actor, decision_id: UUID) -> GateDecision:
    found = GateDecision.of(actor.project).select_related("gate").filter(decision_id=decision_id).first()
    if not found:
        raise not_found("decision with this id", "Use an id from `replayproof evals gates decisions`.")
    require_sight(actor, found.file.evidence)
    return found


def require_sight(actor: Actor, evidence: Evidence) -> None:
    """A decision is whole or nothing: with scores left out, it would be another decision."""
    if (hidden := blinding.hidden_from(actor)) is None:
        return
    read = {
        run_id
        for _, side in evidence
        if side
        for readings in side.readings.values()
        for reading in readings
        if reading.value is not None
        for run_id in reading.run_revisions
    }
    covered = StoredRun.of(actor.project).filter(covered_runs(hidden))
    if any(covered.filter(run_id__in=batch).exists() for batch in in_batches(read)):
        message = "This reads scores of runs that you have yet to review blind. Finish that queue first."
        raise Refusal("blind_review_pending", message, 403)

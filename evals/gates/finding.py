from uuid import UUID

from django.db.models import QuerySet

from evals.models import GateDecision, GateVersion
from evals.results.blind_review import TOTALS, blinding, hidden_among, is_hidden_run
from evals.scoring.gates.evidence import Evidence
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.versions import Versioned
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal, not_found

FEW_RUNS = 10

_GATES = Versioned(GateVersion, "gate")


def newest_gates(project: Project) -> QuerySet[GateVersion]:
    return _GATES.newest_of_each(project)


def gate_versions(project: Project, gate_id: str) -> QuerySet[GateVersion]:
    return _GATES.versions(project, gate_id)


def find_gate(project: Project, gate_id: str, version: int | None = None) -> GateVersion:
    return _GATES.find(project, gate_id, version)


def find_decision(actor: Actor, decision_id: UUID) -> GateDecision:
    found = GateDecision.of(actor.project).select_related("gate").filter(decision_id=decision_id).first()
    if not found:
        raise not_found("decision with this id", "Use an id from `replayproof evals gates decisions`.")
    require_sight(actor, found.file.evidence)
    return found


def require_sight(actor: Actor, evidence: Evidence) -> None:
    """A decision is whole or nothing: with scores left out, it would be another decision."""
    if hidden_among(actor, _runs_read(evidence)):
        message = "This reads scores of runs that you have yet to review blind. Finish that queue first."
        raise Refusal("blind_review_pending", message, 403)


def hidden_decisions(actor: Actor, decisions: QuerySet[GateDecision]) -> set[int]:
    """Those that could not be opened, and so must not show their outcome in a list."""
    if (hidden := blinding.hidden_from(actor, TOTALS)) is None:
        return set()
    covered = set(StoredRun.of(actor.project).filter(is_hidden_run(hidden)).values_list("run_id", flat=True))
    rows = decisions.only("zstd_file").iterator(chunk_size=20) if covered else ()
    return {row.pk for row in rows if not covered.isdisjoint(_runs_read(row.file.evidence))}


def record_listed(actor: Actor, decisions: QuerySet[GateDecision]) -> None:
    """An outcome that rests on a few runs gives their scores away."""
    for row in decisions.only("zstd_file").iterator(chunk_size=20) if blinding.is_recording(actor) else ():
        if len(read := _runs_read(row.file.evidence)) <= FEW_RUNS:
            hidden_among(actor, read)


def _runs_read(evidence: Evidence) -> set[str]:
    return {
        run_id
        for _, side in evidence
        if side
        for readings in side.readings.values()
        for reading in readings
        if reading.value is not None or reading.set_aside is not None
        for run_id in reading.run_revisions
    }

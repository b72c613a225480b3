"""An evaluator version's stored results, as readings."""

from collections.abc import Iterable, Sequence
from typing import Any

from evals.experiments.outcomes import variant_outcomes
from evals.freshness import CURRENT, STALE
from evals.gates.schemas import Selection
from evals.gates.sources import Unit
from evals.models import EvaluatorVersion, Result, Unmeasurable
from evals.scoring.gates.evidence import Reading
from evals.scoring.kinds import SubjectKind
from portal.core.batches import in_batches
from portal.core.models import Project

NOT_SCORED = "This evaluator version has not scored it."
GREW = "It grew after it was scored, so the score describes only part of it."
_COLUMNS = ("subject_kind", "subject_ref", "numeric_value", "run_revisions", "evaluated_at", "stale")

# A result's columns, or why there is no result.
Found = dict[str, Any] | str


def stored_scores(
    project: Project, version: EvaluatorVersion, wanted: Selection, units: Sequence[Unit]
) -> list[Reading]:
    if wanted.experiment_id and wanted.variant:
        found = _of_variant(project, version, wanted.experiment_id, wanted.variant)
        return [_reading(unit, found.get(unit.run.run_id) if unit.run else None) for unit in units]
    runs = [unit.run for unit in units if unit.run]
    refs = {
        SubjectKind.RUN: {run.run_id for run in runs},
        SubjectKind.CONVERSATION: {run.conversation_id for run in runs},
    }
    by_run, whole = (
        _by_subject(version, kind, refs[kind]) if wanted.replay_id or kind == version.subject_kind else {}
        for kind in refs
    )
    if wanted.replay_id:
        # A trial is one run and also the whole conversation, so a result of either kind describes it.
        by_run = {
            run.run_id: _either(version, by_run.get(run.run_id), whole.get(run.conversation_id))
            for run in runs
        }
    elif version.subject_kind == SubjectKind.CONVERSATION:
        # In production a unit's case is its conversation.
        firsts = {unit.case: unit for unit in reversed(units)}
        readings = [_reading(unit, whole.get(case)) for case, unit in sorted(firsts.items())]
        return [each.model_copy(update={"conversation_id": each.case}) for each in readings]
    return [_reading(unit, by_run.get(unit.run.run_id) if unit.run else None) for unit in units]


def _either(version: EvaluatorVersion, as_run: Found | None, as_whole: Found | None) -> Found:
    both = (as_run, as_whole) if version.subject_kind == SubjectKind.RUN else (as_whole, as_run)
    return next((each for each in both if isinstance(each, dict)), both[0] or both[1] or NOT_SCORED)


def _by_subject(version: EvaluatorVersion, kind: SubjectKind, refs: Iterable[str]) -> dict[str, Found]:
    found: dict[str, Found] = {}
    for batch in in_batches(refs):
        about = {"evaluator": version, "subject_kind": kind, "subject_ref__in": batch}
        found.update(
            Unmeasurable.across_projects.filter(CURRENT, **about).values_list("subject_ref", "reason")
        )
        results = Result.across_projects.filter(CURRENT, **about).annotate(stale=STALE).values(*_COLUMNS)
        found.update({row["subject_ref"]: dict(row) for row in results})
    return found


def _of_variant(
    project: Project, version: EvaluatorVersion, experiment_id: str, name: str
) -> dict[str, Found]:
    outcomes = variant_outcomes(project, experiment_id, name, version)
    found: dict[str, Found] = {
        each.run_id: each.why_missing or NOT_SCORED for each in outcomes if each.run_id
    }
    for batch in in_batches(each.result_id for each in outcomes if each.result_id):
        results = Result.of(project).filter(pk__in=batch).annotate(stale=STALE).values(*_COLUMNS)
        found.update({row["subject_ref"]: dict(row) for row in results})
    return found


def _reading(unit: Unit, found: Found | None) -> Reading:
    reading = unit.reading()
    if unit.void or not isinstance(found, dict):
        reading.missing = unit.void or str(found or NOT_SCORED)
        return reading
    reading.run_revisions, reading.evaluated_at = found["run_revisions"], found["evaluated_at"].isoformat()
    if found["subject_kind"] == SubjectKind.CONVERSATION:
        reading.conversation_id = found["subject_ref"]
    # An agent that stopped early has earned its zero, but nothing above it.
    reading.missing = GREW if found["stale"] else unit.cut_short if found["numeric_value"] else None
    reading.value = None if reading.missing else found["numeric_value"]
    return reading

"""An evaluator version's stored results, as readings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from evals.experiments.outcomes import variant_outcomes
from evals.gates.schemas import Selection
from evals.gates.sources import Unit
from evals.models import EvaluatorVersion, Result, Unmeasurable
from evals.results.freshness import CURRENT, CURRENT_UNMEASURABLE, STALE
from evals.scoring.gates.evidence import Reading
from evals.scoring.kinds import SubjectKind
from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.runs.models import StoredRun

NOT_SCORED = "This evaluator version has not scored it."
GREW = "It grew after it was scored, so its pass describes only part of it. Score it again."
_COLUMNS = ("subject_kind", "subject_ref", "numeric_value", "run_revisions", "evaluated_at", "stale")

# A result's columns, or why there is no result.
Found = dict[str, Any] | str


def stored_scores(
    project: Project, version: EvaluatorVersion, wanted: Selection, units: Sequence[Unit]
) -> list[Reading]:
    if wanted.experiment_id and wanted.variant:
        found = _of_variant(project, version, wanted.experiment_id, wanted.variant)
        unbound = [unit.run.run_id for unit in units if unit.run and unit.may_not_belong]
        found |= _by_subject(version, SubjectKind.RUN, unbound)
        return [_reading(unit, found.get(unit.run.run_id) if unit.run else None) for unit in units]
    if not wanted.replay_id and version.subject_kind == SubjectKind.CONVERSATION:
        return _of_conversations(project, version, units)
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
    return [_reading(unit, by_run.get(unit.run.run_id) if unit.run else None) for unit in units]


def _of_conversations(project: Project, version: EvaluatorVersion, units: Sequence[Unit]) -> list[Reading]:
    """In production a unit's case is its conversation. Late spans may have renamed, joined or split those."""
    firsts, kind = {unit.case: unit for unit in reversed(units)}, SubjectKind.CONVERSATION
    named = _by_subject(version, kind, firsts)
    found: dict[str, list[Found]] = defaultdict(list)
    for batch in in_batches(firsts):
        turns = StoredRun.of(project).filter(conversation_id__in=batch)
        results = Result.across_projects.filter(CURRENT, evaluator=version, subject_kind=kind, run__in=turns)
        for row in results.annotate(stale=STALE).order_by("pk").values("run__conversation_id", *_COLUMNS):
            found[row["run__conversation_id"]].append(dict(row))
            named.pop(row["subject_ref"], None)
    # What is left of a split conversation keeps the result, if the run that it hangs on is not selected.
    for case, each in named.items():
        if isinstance(each, dict) or not found[case]:
            found[case].append(each)
    readings = [
        _reading(firsts[case], each) for case in sorted(firsts) for each in found[case] or [NOT_SCORED]
    ]
    return [
        each.model_copy(update={"conversation_id": each.conversation_id or each.case}) for each in readings
    ]


def _either(version: EvaluatorVersion, as_run: Found | None, as_whole: Found | None) -> Found:
    both = (as_run, as_whole) if version.subject_kind == SubjectKind.RUN else (as_whole, as_run)
    return next((each for each in both if isinstance(each, dict)), both[0] or both[1] or NOT_SCORED)


def _by_subject(version: EvaluatorVersion, kind: SubjectKind, refs: Iterable[str]) -> dict[str, Found]:
    found: dict[str, Found] = {}
    for batch in in_batches(refs):
        about = {"evaluator": version, "subject_kind": kind, "subject_ref__in": batch}
        found.update(
            Unmeasurable.across_projects.filter(CURRENT_UNMEASURABLE, **about).values_list(
                "subject_ref", "reason"
            )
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
    """As stored. What the run's conduct leaves of it is for the caller to say."""
    reading = unit.reading()
    if not isinstance(found, dict):
        reading.missing = str(found or NOT_SCORED)
        return reading
    reading.run_revisions, reading.evaluated_at = found["run_revisions"], found["evaluated_at"].isoformat()
    if found["subject_kind"] == SubjectKind.CONVERSATION:
        reading.conversation_id = found["subject_ref"]
    reading.stale = found["stale"]
    if reading.stale and found["numeric_value"] == 1:
        reading.missing, reading.set_aside = GREW, 1
    else:
        reading.value = found["numeric_value"]
    return reading

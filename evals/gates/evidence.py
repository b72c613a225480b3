"""Which of a gate's `never` conditions could not fire on a candidate, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from evals.evaluators.queries import find_handle
from evals.evaluators.vocabulary import project_vocabulary
from evals.experiments.trials import variant_scores
from evals.gates.candidates import ERASED, CandidateRun, CheckScore, MadeCall, select_runs, sources
from evals.gates.schemas import GateCheck, SideSelection
from evals.models import EvaluatorVersion, Result, Unmeasurable
from evals.results.freshness import CURRENT, CURRENT_UNMEASURABLE, STALE
from evals.scoring.gates.definition import (
    CALLS,
    VERDICT,
    GateConditions,
    WriteCondition,
    evaluator_of,
    is_corrected,
)
from evals.scoring.gates.records import GateEvidence, GateReading, GateSide, SeenCall
from evals.scoring.kinds import SubjectKind
from evals.scoring.text import clip
from evals.scoring.tool_calls.loose_match import decoded, plain_name
from evals.scoring.tool_calls.vocabulary import Unseen, Vocabulary, unobserved
from evals.scoring.verdict import Conduct
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.runs.filters import called_tool
from portal.runs.models import TOOL_SEPARATOR, StoredRun
from portal.runs.storage import load_calls, load_spans
from portal.traces.failures import has_failed
from portal.traces.model_exchanges import tool_definitions
from portal.traces.values import safe_value

RUNS_READ_FOR_DEFINITIONS = 10
RUNS_READ_FOR_NAMES = 5000


def unseen_prohibitions(
    project: Project, conditions: Sequence[WriteCondition], units: Sequence[CandidateRun]
) -> dict[str, Unseen]:
    """By each condition's key."""
    own = _candidate_vocabulary(units) if any(not each.unseen for each in conditions) else Vocabulary()
    found = _not_recorded(project, conditions, units, own)
    for each in conditions:
        if copy := own.called_copy(each.pattern, partial(_was_recorded, project, units)):
            found.setdefault(each.key, copy)
        ended = (unit for unit in units if unit.conduct.ran_to_its_end)
        unwrapped = {
            name for unit in ended if not each.tests or unit.case in each.tests for name in unit.unwrapped
        }
        if doubt := unobserved(each.pattern, unwrapped):
            found[each.key] = doubt
    return found


def _was_recorded(project: Project, units: Sequence[CandidateRun], tool: str) -> bool:
    if any(call.tool == tool and not call.is_new for unit in units for call in unit.calls or ()):
        return True
    suites = Vocabulary()
    sources.add_suites(project, {unit.run.replay_id for unit in units if unit.run}, suites)
    return suites.has_tool(tool) or StoredRun.production(project).filter(called_tool(tool)).exists()


def _not_recorded(
    project: Project, conditions: Sequence[WriteCondition], units: Sequence[CandidateRun], own: Vocabulary
) -> dict[str, Unseen]:
    patterns = {each.key: each.pattern for each in conditions if not each.unseen}
    # What the candidate itself shows needs no search of the project.
    patterns = {key: each for key, each in patterns.items() if own.unseen(each) or own.lacks_calls_for(each)}
    if not patterns:
        return {}
    recorded = project_vocabulary(project, patterns.values())
    sources.add_suites(project, {unit.run.replay_id for unit in units if unit.run}, recorded)
    for pattern in patterns.values():
        if (unseen := recorded.unseen(pattern, own)) and unseen.replaced and unseen.kind == "tool":
            _add_tools_in_use_alongside(project, pattern.tool, units, recorded)
    return {key: unseen for key, each in patterns.items() if (unseen := recorded.unseen(each, own))}


def quotes_traces(unseen: Unseen) -> bool:
    """Whether its nearest is trace text. Values are, and so may be the keys inside one."""
    return unseen.kind == "value" or len(unseen.path) > 1


def _candidate_vocabulary(units: Sequence[CandidateRun]) -> Vocabulary:
    own = Vocabulary()
    for unit in units:
        own.add_tools([*unit.tools, *((unit.run.tool_names or ()) if unit.run else ())])
        for call in unit.calls or ():
            own.add_call(call.tool, call.arguments)
    recorded = [unit.run for unit in units if unit.run and not unit.erased and unit.trial is None]
    for spans in load_spans(recorded[-RUNS_READ_FOR_DEFINITIONS:]):
        for tool in tool_definitions(spans):
            own.add_definition(tool.name, tool.parameters, tool.description)
    return own


def _add_tools_in_use_alongside(
    project: Project, tool: str, units: Sequence[CandidateRun], recorded: Vocabulary
) -> None:
    """A tool that was in use while this one was is not its new name, though no one run called both."""
    runs = StoredRun.of(project).order_by("-occurred_at")
    calling, groups = runs.filter(called_tool(tool)), []
    if last := calling.filter(replay_id=None).values_list("occurred_at", flat=True).first():
        groups.append(runs.filter(replay_id=None, occurred_at__lte=last))
    if replay_id := calling.exclude(replay_id=None).values_list("replay_id", flat=True).first():
        groups.append(runs.filter(replay_id=replay_id))
    own = {unit.run.pk for unit in units if unit.run}
    for group in groups:
        lists = (
            names for pk, names in group.values_list("pk", "tool_list")[:RUNS_READ_FOR_NAMES] if pk not in own
        )
        recorded.add_tools({tool, *"".join(filter(None, lists)).split(TOOL_SEPARATOR)} - {""})


# MERGED: An evaluator version's stored results, as readings.


NOT_SCORED = "This evaluator version has not scored it."
GREW = "It grew after it was scored, so its pass describes only part of it. Score it again."
_COLUMNS = ("subject_kind", "subject_ref", "numeric_value", "run_revisions", "evaluated_at", "stale")

# A result's columns, or why there is no result.
ResultOrReason = dict[str, Any] | str


def _stored_readings(
    project: Project, version: EvaluatorVersion, wanted: SideSelection, units: Sequence[CandidateRun]
) -> list[GateReading]:
    if wanted.experiment_id and wanted.variant:
        found = _variant_results(project, version, wanted.experiment_id, wanted.variant)
        unbound = [unit.run.run_id for unit in units if unit.run and unit.may_not_belong]
        found |= _results_by_subject(version, SubjectKind.RUN, unbound)
        return [_stored_reading(unit, found.get(unit.run.run_id) if unit.run else None) for unit in units]
    if not wanted.replay_id and version.subject_kind == SubjectKind.CONVERSATION:
        return _conversation_readings(project, version, units)
    runs = [unit.run for unit in units if unit.run]
    refs = {
        SubjectKind.RUN: {run.run_id for run in runs},
        SubjectKind.CONVERSATION: {run.conversation_id for run in runs},
    }
    by_run, whole = (
        _results_by_subject(version, kind, refs[kind])
        if wanted.replay_id or kind == version.subject_kind
        else {}
        for kind in refs
    )
    if wanted.replay_id:
        # A trial is one run and also the whole conversation, so a result of either kind describes it.
        by_run = {
            run.run_id: _either(version, by_run.get(run.run_id), whole.get(run.conversation_id))
            for run in runs
        }
    return [_stored_reading(unit, by_run.get(unit.run.run_id) if unit.run else None) for unit in units]


def _conversation_readings(
    project: Project, version: EvaluatorVersion, units: Sequence[CandidateRun]
) -> list[GateReading]:
    """In production a unit's case is its conversation. Late spans may have renamed, joined or split those."""
    firsts, kind = {unit.case: unit for unit in reversed(units)}, SubjectKind.CONVERSATION
    named = _results_by_subject(version, kind, firsts)
    found: dict[str, list[ResultOrReason]] = defaultdict(list)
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
        _stored_reading(firsts[case], each) for case in sorted(firsts) for each in found[case] or [NOT_SCORED]
    ]
    return [
        each.model_copy(update={"conversation_id": each.conversation_id or each.case}) for each in readings
    ]


def _either(
    version: EvaluatorVersion, as_run: ResultOrReason | None, as_whole: ResultOrReason | None
) -> ResultOrReason:
    both = (as_run, as_whole) if version.subject_kind == SubjectKind.RUN else (as_whole, as_run)
    return next((each for each in both if isinstance(each, dict)), both[0] or both[1] or NOT_SCORED)


def _results_by_subject(
    version: EvaluatorVersion, kind: SubjectKind, refs: Iterable[str]
) -> dict[str, ResultOrReason]:
    found: dict[str, ResultOrReason] = {}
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


def _variant_results(
    project: Project, version: EvaluatorVersion, experiment_id: str, name: str
) -> dict[str, ResultOrReason]:
    outcomes = variant_scores(project, experiment_id, name, version)
    found: dict[str, ResultOrReason] = {
        each.run_id: each.why_missing or NOT_SCORED for each in outcomes if each.run_id
    }
    for batch in in_batches(each.result_id for each in outcomes if each.result_id):
        results = Result.of(project).filter(pk__in=batch).annotate(stale=STALE).values(*_COLUMNS)
        found.update({row["subject_ref"]: dict(row) for row in results})
    return found


def _stored_reading(unit: CandidateRun, found: ResultOrReason | None) -> GateReading:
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


# MERGED: Reads what a gate's conditions need. It makes no result, and calls no evaluator.


_NOT_GRADED = CheckScore(None, "No replay graded it on this.")
_CRASHED = "The agent crashed or never answered."


class GatheredEvidence(NamedTuple):
    evidence: GateEvidence
    # By a prohibition's key, the recorded text nearest to what it names. Only readers of traces may see it.
    nearest: dict[str, str]


def gather_evidence(actor: Actor, rules: GateConditions, check: GateCheck) -> GatheredEvidence:
    candidate, units = _read_side(actor, check.candidate, rules.metrics)
    watched, nearest = rules.watched, {}
    _load_calls(units, watched)
    candidate.readings[CALLS] = [_call_reading(unit, watched) for unit in units]
    for key, unseen in unseen_prohibitions(actor.project, rules.prohibitions, units).items():
        advice = 'Correct it, or add "unseen": true to the condition if it is meant to be unseen.'
        cause = unseen.sentence(name_nearest=not quotes_traces(unseen))
        candidate.unseen[key] = f"{cause} {advice}" if unseen.can_be_marked else cause
        if unseen.nearest is not None and quotes_traces(unseen):
            nearest[key] = clip(unseen.nearest)
    baseline = _read_side(actor, check.baseline, rules.compared)[0] if check.baseline else None
    return GatheredEvidence(GateEvidence(candidate=candidate, baseline=baseline), nearest)


def _read_side(
    actor: Actor, wanted: SideSelection, metrics: Sequence[str]
) -> tuple[GateSide, list[CandidateRun]]:
    side, units = select_runs(actor, wanted)
    side.checks = sorted({name for unit in units for name in (*unit.checks, *(unit.check_names or ()))})
    for metric in metrics:
        if metric == VERDICT:
            side.readings[metric] = [_graded_reading(unit, unit.verdict or _NOT_GRADED) for unit in units]
        elif handle := evaluator_of(metric):
            version = find_handle(actor.project, handle)
            side.readings[metric] = _evaluator_readings(
                version, wanted, units, with_checks=not is_corrected(metric)
            )
            if is_corrected(metric) and (audit := sources.audit(actor, version, side.readings[metric])):
                side.audits[metric] = audit
        else:
            side.readings[metric] = _check_readings(units, metric.removeprefix("check:"))
    return side, units


def _check_readings(units: Sequence[CandidateRun], name: str) -> list[GateReading]:
    """Every trial of each test that has the check, or that may have it for all that is known."""
    having = {unit.case for unit in units if name in unit.checks or name in (unit.check_names or ())}
    lacking = {unit.case for unit in units if unit.check_names is not None} - having
    return [
        _graded_reading(unit, unit.checks.get(name, _NOT_GRADED))
        for unit in units
        if unit.case not in lacking
    ]


def _graded_reading(unit: CandidateRun, graded: CheckScore) -> GateReading:
    return _apply_conduct(unit.reading().model_copy(update=vars(graded)), unit.conduct)


def _evaluator_readings(
    version: EvaluatorVersion, wanted: SideSelection, units: Sequence[CandidateRun], with_checks: bool
) -> list[GateReading]:
    """What a replay's own further check stored, or else the version's result for the run."""
    readings = _stored_readings(version.project, version, wanted, units)
    if wanted.production is not None:
        return _apply_production_conduct(readings, units)
    if wanted.replay_id:
        _drop_failures_from_ending_early(version, units, readings)
    for unit, reading in zip(units, readings, strict=True):
        if unit.may_not_belong:
            _set_aside(reading)
    return [
        _graded_reading(unit, unit.evaluators[version.handle])
        if with_checks and _replay_score_counts(unit.evaluators.get(version.handle), stored)
        else _apply_conduct(stored, unit.conduct)
        for unit, stored in zip(units, readings, strict=True)
    ]


def _drop_failures_from_ending_early(
    version: EvaluatorVersion, units: Sequence[CandidateRun], readings: list[GateReading]
) -> None:
    """A trial that was ended early is not to blame for what it had yet to do."""
    early = {
        unit.run.pk: (unit, unit.run.tool_names or (), reading)
        for unit, reading in zip(units, readings, strict=True)
        if unit.ended_early and unit.run and reading.value is not None and reading.value < 1
    }
    lasting = set()
    for batch in in_batches(early):
        results = Result.of(version.project).filter(CURRENT, evaluator=version, run__in=batch)
        for pk, checks in results.values_list("run", "checks"):
            (unit, called, _), held = early[pk], [check["held"] for check in checks]
            if version.scorer.fails_for_good(held, called, answers_count=unit.ended_early == "limit"):
                lasting.add(pk)
    for pk in early.keys() - lasting:
        early[pk][2].value = None


def _replay_score_counts(own: CheckScore | None, stored: GateReading) -> bool:
    return own is not None and (own.value is not None or not stored.evaluated_at)


def _apply_production_conduct(
    readings: list[GateReading], units: Sequence[CandidateRun]
) -> list[GateReading]:
    """A conversation is as incomplete as any of its turns."""
    by_run = {unit.run.run_id: unit for unit in units if unit.run}
    turns: dict[str, list[CandidateRun]] = {}
    for unit in units:
        turns.setdefault(unit.case, []).append(unit)
    for reading in readings:
        whole = reading.conversation_id or not reading.run_id
        parts = turns[reading.case] if whole else [by_run[reading.run_id or ""]]
        unfinished = next(filter(None, (unit.conduct.unfinished for unit in parts)), None)
        reading.crashed = any(unit.conduct.crashed for unit in parts)
        reading.erased = any(unit.erased for unit in parts)
        if all(unit.may_not_belong for unit in parts):
            _set_aside(reading)
        _apply_conduct(reading, Conduct(crashed=reading.crashed, unfinished=unfinished))
    return readings


def _set_aside(reading: GateReading) -> None:
    """For a run that may have been another candidate's, so that not even its zero stands."""
    if reading.value is not None:
        reading.value, reading.set_aside = None, reading.value


def _apply_conduct(reading: GateReading, conduct: Conduct) -> GateReading:
    if (earned := conduct.earned(reading.value)) != reading.value:
        reading.value, reading.set_aside = earned, reading.value
    if reading.value is None:
        reading.missing = _why_incomplete(conduct) or reading.missing
    return reading


def _why_incomplete(conduct: Conduct) -> str | None:
    return conduct.unfinished or (_CRASHED if conduct.crashed else None)


def _load_calls(units: Sequence[CandidateRun], watched: Mapping[str, set[str]]) -> None:
    """Of runs that are no trials, and only of those that called a tool that the gate names."""
    to_read = [
        (unit, unit.run)
        for unit in units
        if unit.calls is None and unit.run and watched.keys() & map(plain_name, unit.run.tool_names or ())
    ]
    for (unit, _), run in zip(to_read, load_calls([row for _, row in to_read]), strict=True):
        unit.calls = [
            MadeCall(call.name, call.arguments, has_failed(call) or not call.was_carried_out)
            for call in run.tool_calls
            if plain_name(call.name) in watched
        ]


def _call_reading(unit: CandidateRun, watched: Mapping[str, set[str]]) -> GateReading:
    reading = unit.reading()
    reading.missing, reading.calls_lost = _why_incomplete(unit.conduct), unit.calls_lost
    for call in unit.calls or ():
        if (names := watched.get(plain_name(call.tool))) is not None:
            reading.calls += _with_named_arguments(call, names)
    if unit.may_not_belong and reading.calls:
        # They cannot fail a candidate whose they may not be, and no coverage may excuse them.
        reading.calls, reading.calls_lost = [], True
    if unit.calls is None and unit.run and unit.run.tool_names is None and reading.missing != ERASED:
        reading.missing = "The trace shows no agent activity, so any tool may have been called."
    return reading


def _with_named_arguments(call: MadeCall, names: set[str]) -> Iterator[SeenCall]:
    """A decision's file travels, so it holds no more of a call than the gate reads."""
    given = decoded(call.arguments)
    for each in map(decoded, given if isinstance(given, list) and given else [given]):
        kept = None
        if isinstance(each, dict):
            kept = safe_value({name: value for name, value in each.items() if plain_name(name) in names})
        yield SeenCall(tool=call.tool, arguments=kept, failed=call.failed)

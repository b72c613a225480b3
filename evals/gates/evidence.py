"""Read the evidence that a gate's conditions need. Nothing here scores a run or calls a model.

Each run has a reading for each metric, with its stored score or the reason why none counts. The candidate
also gets readings of its tool calls, and a note on each `never` condition that could not have fired.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from evals.evaluators.queries import find_handle
from evals.evaluators.vocabulary import project_vocabulary
from evals.experiments.trials import variant_scores
from evals.gates.candidates import ERASED, CandidateRun, CheckScore, MadeCall, select_runs, sources
from evals.gates.schemas import GateCheck, SideSelection
from evals.models import EvaluatorVersion, Result, Unmeasurable
from evals.results.freshness import CURRENT, CURRENT_UNMEASURABLE, STALE
from evals.scoring.gates.definition import (
    CALLS,
    FAULT_CALLS,
    FAULTS,
    VERDICT,
    GateConditions,
    WriteCondition,
    evaluator_of,
    is_corrected,
)
from evals.scoring.gates.records import GateEvidence, GateReading, GateSide, SeenCall
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import UNRECORDED_CALLS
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
from portal.stats.significance import group_by_case
from portal.traces.failures import has_failed
from portal.traces.model_exchanges import tool_definitions
from portal.traces.values import safe_value

RUNS_READ_FOR_DEFINITIONS = 10
RUNS_READ_FOR_NAMES = 5000

NOT_SCORED = "This evaluator version has not scored it."
GREW = "It grew after it was scored, so its pass describes only part of it. Score it again."
_CRASHED = "The agent crashed or never answered."
_NOT_GRADED = CheckScore(None, "No replay graded it on this.")
_COLUMNS = ("subject_kind", "subject_ref", "numeric_value", "run_revisions", "evaluated_at", "stale")

# A result's columns, or the sentence that says why there is no result.
ResultOrReason = dict[str, Any] | str


def gather_evidence(
    actor: Actor, rules: GateConditions, check: GateCheck
) -> tuple[GateEvidence, dict[str, str]]:
    """Also returns the spelling hints. They are trace text, so they stay out of the exportable evidence."""
    candidate, entries = _read_side(actor, check.candidate, rules.metrics)
    if not rules.requires_faults:
        candidate.readings.pop(FAULTS, None)
    watched, nearest = rules.watched, {}
    _load_calls(entries, watched)
    candidate.readings[CALLS] = [_call_reading(entry, watched) for entry in entries]
    replay_id = check.candidate.replay_id
    spoiled = sources.fault_trials(actor.project, replay_id) if replay_id and rules.prohibitions else []
    if spoiled:
        candidate.readings[FAULT_CALLS] = [_call_reading(entry, watched) for entry in spoiled]
    for key, unseen in unseen_prohibitions(actor.project, rules.prohibitions, entries + spoiled).items():
        advice = 'Correct it, or add "unseen": true to the condition if it is meant to be unseen.'
        cause = unseen.sentence(name_nearest=not quotes_traces(unseen))
        candidate.unseen[key] = f"{cause} {advice}" if unseen.can_be_marked else cause
        if unseen.nearest is not None and quotes_traces(unseen):
            nearest[key] = clip(unseen.nearest)
    baseline = _read_side(actor, check.baseline, rules.compared)[0] if check.baseline else None
    if baseline:
        baseline.readings.pop(FAULTS, None)
    return GateEvidence(candidate=candidate, baseline=baseline), nearest


def _read_side(
    actor: Actor, wanted: SideSelection, metrics: Sequence[str]
) -> tuple[GateSide, list[CandidateRun]]:
    side, entries = select_runs(actor, wanted)
    side.checks = sorted({name for entry in entries for name in (*entry.checks, *(entry.check_names or ()))})
    for metric in metrics:
        if metric == VERDICT:
            side.readings[metric] = [
                _graded_reading(entry, entry.verdict or _NOT_GRADED) for entry in entries
            ]
        elif handle := evaluator_of(metric):
            version = find_handle(actor.project, handle)
            side.readings[metric] = _evaluator_readings(
                version, wanted, entries, with_checks=not is_corrected(metric)
            )
            if is_corrected(metric) and (audit := sources.audit(actor, version, side.readings[metric])):
                side.audits[metric] = audit
        else:
            side.readings[metric] = _check_readings(entries, metric.removeprefix("check:"))
    return side, entries


def _check_readings(entries: Sequence[CandidateRun], name: str) -> list[GateReading]:
    """The readings of one check, for every trial of each scene that has the check or may have it."""
    having = {entry.case for entry in entries if name in entry.checks or name in (entry.check_names or ())}
    lacking = {entry.case for entry in entries if entry.check_names is not None} - having
    return [
        _graded_reading(entry, entry.checks.get(name, _NOT_GRADED))
        for entry in entries
        if entry.case not in lacking
    ]


def _graded_reading(entry: CandidateRun, graded: CheckScore) -> GateReading:
    return _apply_conduct(entry.reading().model_copy(update=vars(graded)), entry.conduct)


def _evaluator_readings(
    version: EvaluatorVersion, wanted: SideSelection, entries: Sequence[CandidateRun], with_checks: bool
) -> list[GateReading]:
    """The score that the replay gave with this evaluator as a check, or else the run's stored result."""
    readings = _stored_readings(version, wanted, entries)
    if wanted.production is not None:
        return _apply_production_conduct(readings, entries)
    if wanted.replay_id:
        _drop_failures_from_ending_early(version, entries, readings)
    for entry, reading in zip(entries, readings, strict=True):
        if entry.may_not_belong:
            _set_aside(reading)
    return [
        _graded_reading(entry, entry.evaluators[version.handle])
        if with_checks and _replay_score_counts(entry.evaluators.get(version.handle), stored)
        else _apply_conduct(stored, entry.conduct)
        for entry, stored in zip(entries, readings, strict=True)
    ]


def _replay_score_counts(own: CheckScore | None, stored: GateReading) -> bool:
    return own is not None and (own.value is not None or not stored.evaluated_at)


def _drop_failures_from_ending_early(
    version: EvaluatorVersion, entries: Sequence[CandidateRun], readings: list[GateReading]
) -> None:
    """Drop the low score of a trial that was stopped early, unless carrying on could not have mended it."""
    early = {
        entry.run.pk: (entry, entry.run.tool_names or (), reading)
        for entry, reading in zip(entries, readings, strict=True)
        if entry.ended_early and entry.run and reading.value is not None and reading.value < 1
    }
    lasting = set()
    for batch in in_batches(early):
        results = Result.of(version.project).filter(CURRENT, evaluator=version, run__in=batch)
        for pk, checks in results.values_list("run", "checks"):
            (entry, called, _), held = early[pk], [check["held"] for check in checks]
            if version.scorer.fails_for_good(held, called, answers_count=entry.ended_early == "limit"):
                lasting.add(pk)
    for pk in early.keys() - lasting:
        early[pk][2].value = None


def _apply_production_conduct(
    readings: list[GateReading], entries: Sequence[CandidateRun]
) -> list[GateReading]:
    """A conversation is incomplete if any of its turns is."""
    by_run = {entry.run.run_id: entry for entry in entries if entry.run}
    turns = group_by_case((entry.case, entry) for entry in entries)
    for reading in readings:
        whole = reading.conversation_id or not reading.run_id
        parts = turns[reading.case] if whole else [by_run[reading.run_id or ""]]
        unfinished = next(filter(None, (entry.conduct.unfinished for entry in parts)), None)
        reading.crashed = any(entry.conduct.crashed for entry in parts)
        reading.erased = any(entry.erased for entry in parts)
        if all(entry.may_not_belong for entry in parts):
            _set_aside(reading)
        _apply_conduct(reading, Conduct(crashed=reading.crashed, unfinished=unfinished))
    return readings


def _set_aside(reading: GateReading) -> None:
    """Take the score out of a run that may be another candidate's. Not even its zero may count."""
    if reading.value is not None:
        reading.value, reading.set_aside = None, reading.value


def _apply_conduct(reading: GateReading, conduct: Conduct) -> GateReading:
    """Set aside a score above zero if the run crashed or was not seen to its end."""
    if (earned := conduct.earned(reading.value)) != reading.value:
        reading.value, reading.set_aside = earned, reading.value
    if reading.value is None:
        reading.missing = _why_incomplete(conduct) or reading.missing
    return reading


def _why_incomplete(conduct: Conduct) -> str | None:
    return conduct.unfinished or (_CRASHED if conduct.crashed else None)


def _stored_readings(
    version: EvaluatorVersion, wanted: SideSelection, entries: Sequence[CandidateRun]
) -> list[GateReading]:
    if wanted.experiment_id and wanted.variant:
        found = _variant_results(version, wanted.experiment_id, wanted.variant)
        unbound = [entry.run.run_id for entry in entries if entry.run and entry.may_not_belong]
        found |= _results_by_subject(version, SubjectKind.RUN, unbound)
        return [
            _stored_reading(entry, found.get(entry.run.run_id) if entry.run else None) for entry in entries
        ]
    if not wanted.replay_id and version.subject_kind == SubjectKind.CONVERSATION:
        return _conversation_readings(version, entries)
    runs = [entry.run for entry in entries if entry.run]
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
        # A trial is both one run and a whole conversation, so a result of either kind describes it.
        by_run = {
            run.run_id: _run_or_conversation_result(
                version, by_run.get(run.run_id), whole.get(run.conversation_id)
            )
            for run in runs
        }
    return [_stored_reading(entry, by_run.get(entry.run.run_id) if entry.run else None) for entry in entries]


def _conversation_readings(version: EvaluatorVersion, entries: Sequence[CandidateRun]) -> list[GateReading]:
    """Late spans can rename, join or split conversations, so results are found both by run and by id."""
    firsts, kind = {entry.case: entry for entry in reversed(entries)}, SubjectKind.CONVERSATION
    named = _results_by_subject(version, kind, firsts)
    found: dict[str, list[ResultOrReason]] = defaultdict(list)
    for batch in in_batches(firsts):
        turns = StoredRun.of(version.project).filter(conversation_id__in=batch)
        results = Result.across_projects.filter(CURRENT, evaluator=version, subject_kind=kind, run__in=turns)
        for row in results.annotate(stale=STALE).order_by("pk").values("run__conversation_id", *_COLUMNS):
            found[row["run__conversation_id"]].append(dict(row))
            named.pop(row["subject_ref"], None)
    # After a split, the part that kept the id keeps the result, unless the result's own run is selected.
    for case, each in named.items():
        if isinstance(each, dict) or not found[case]:
            found[case].append(each)
    readings = [
        _stored_reading(firsts[case], each) for case in sorted(firsts) for each in found[case] or [NOT_SCORED]
    ]
    return [
        each.model_copy(update={"conversation_id": each.conversation_id or each.case}) for each in readings
    ]


def _run_or_conversation_result(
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
        misses = Unmeasurable.across_projects.filter(CURRENT_UNMEASURABLE, **about)
        found.update(misses.values_list("subject_ref", "reason"))
        results = Result.across_projects.filter(CURRENT, **about).annotate(stale=STALE).values(*_COLUMNS)
        found.update({row["subject_ref"]: dict(row) for row in results})
    return found


def _variant_results(version: EvaluatorVersion, experiment_id: str, name: str) -> dict[str, ResultOrReason]:
    outcomes = variant_scores(version.project, experiment_id, name, version)
    found: dict[str, ResultOrReason] = {
        each.run_id: each.why_missing or NOT_SCORED for each in outcomes if each.run_id
    }
    for batch in in_batches(each.result_id for each in outcomes if each.result_id):
        results = Result.of(version.project).filter(pk__in=batch).annotate(stale=STALE).values(*_COLUMNS)
        found.update({row["subject_ref"]: dict(row) for row in results})
    return found


def _stored_reading(entry: CandidateRun, found: ResultOrReason | None) -> GateReading:
    """The caller still has to apply how the run ended."""
    reading = entry.reading()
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


def _load_calls(entries: Sequence[CandidateRun], watched: Mapping[str, set[str]]) -> None:
    to_read = [
        (entry, entry.run)
        for entry in entries
        if entry.calls is None and entry.run and watched.keys() & map(plain_name, entry.run.tool_names or ())
    ]
    for (entry, _), run in zip(to_read, load_calls([row for _, row in to_read]), strict=True):
        entry.calls = [
            MadeCall(call.name, call.arguments, has_failed(call) or not call.was_carried_out)
            for call in run.tool_calls
            if plain_name(call.name) in watched
        ]


def _call_reading(entry: CandidateRun, watched: Mapping[str, set[str]]) -> GateReading:
    reading = entry.reading()
    reading.missing, reading.calls_lost = _why_incomplete(entry.conduct), entry.calls_lost
    for call in entry.calls or ():
        if (names := watched.get(plain_name(call.tool))) is not None:
            reading.calls += _with_named_arguments(call, names)
    if entry.may_not_belong and reading.calls:
        # These calls may be another candidate's. As lost calls, they let this one neither fail nor pass.
        reading.calls, reading.calls_lost = [], True
    if entry.calls is None and entry.run and entry.run.tool_names is None and reading.missing != ERASED:
        reading.missing = "The trace shows no agent activity, so any tool may have been called."
    if entry.run and watched.keys() & map(plain_name, entry.run.unrecorded_calls or ()):
        reading.missing = reading.missing or UNRECORDED_CALLS
    return reading


def _with_named_arguments(call: MadeCall, names: set[str]) -> Iterator[SeenCall]:
    """Keep only the arguments that the gate names, because a decision's file is passed around."""
    given = decoded(call.arguments)
    for each in map(decoded, given if isinstance(given, list) and given else [given]):
        kept = None
        if isinstance(each, dict):
            kept = safe_value({name: value for name, value in each.items() if plain_name(name) in names})
        yield SeenCall(tool=call.tool, arguments=kept, failed=call.failed)


def unseen_prohibitions(
    project: Project, conditions: Sequence[WriteCondition], entries: Sequence[CandidateRun]
) -> dict[str, Unseen]:
    """Why each of these `never` conditions could not fire on the candidate, by the condition's key."""
    own = _candidate_vocabulary(entries) if any(not each.unseen for each in conditions) else Vocabulary()
    found = _not_recorded(project, conditions, entries, own)
    for each in conditions:
        if copy := own.called_copy(each.pattern, partial(_was_recorded, project, entries)):
            found.setdefault(each.key, copy)
        ended = (entry for entry in entries if entry.conduct.ran_to_its_end)
        unwrapped = {
            name for entry in ended if not each.tests or entry.case in each.tests for name in entry.unwrapped
        }
        if doubt := unobserved(each.pattern, unwrapped):
            found[each.key] = doubt
    return found


def quotes_traces(unseen: Unseen) -> bool:
    """Whether the nearest match is text from a trace. A value is, and a key inside a value may be."""
    return unseen.kind == "value" or len(unseen.path) > 1


def _candidate_vocabulary(entries: Sequence[CandidateRun]) -> Vocabulary:
    own = Vocabulary()
    for entry in entries:
        own.add_tools([*entry.tools, *((entry.run.tool_names or ()) if entry.run else ())])
        for call in entry.calls or ():
            own.add_call(call.tool, call.arguments)
    recorded = [entry.run for entry in entries if entry.run and not entry.erased and entry.trial is None]
    for spans in load_spans(recorded[-RUNS_READ_FOR_DEFINITIONS:]):
        for tool in tool_definitions(spans):
            own.add_definition(tool.name, tool.parameters, tool.description)
    return own


def _not_recorded(
    project: Project, conditions: Sequence[WriteCondition], entries: Sequence[CandidateRun], own: Vocabulary
) -> dict[str, Unseen]:
    patterns = {each.key: each.pattern for each in conditions if not each.unseen}
    # Search the project only for the calls that the candidate's own runs do not show.
    patterns = {key: each for key, each in patterns.items() if own.unseen(each) or own.lacks_calls_for(each)}
    if not patterns:
        return {}
    recorded = project_vocabulary(project, patterns.values())
    sources.add_suites(project, {entry.run.replay_id for entry in entries if entry.run}, recorded)
    for pattern in patterns.values():
        if (unseen := recorded.unseen(pattern, own)) and unseen.replaced and unseen.kind == "tool":
            _add_tools_in_use_alongside(project, pattern.tool, entries, recorded)
    return {key: unseen for key, each in patterns.items() if (unseen := recorded.unseen(each, own))}


def _was_recorded(project: Project, entries: Sequence[CandidateRun], tool: str) -> bool:
    if any(call.tool == tool and not call.is_new for entry in entries for call in entry.calls or ()):
        return True
    suites = Vocabulary()
    sources.add_suites(project, {entry.run.replay_id for entry in entries if entry.run}, suites)
    return suites.has_tool(tool) or StoredRun.production(project).filter(called_tool(tool)).exists()


def _add_tools_in_use_alongside(
    project: Project, tool: str, entries: Sequence[CandidateRun], recorded: Vocabulary
) -> None:
    """Add the tools that were in use at the same time as this one, so that none is taken for its new name."""
    runs = StoredRun.of(project).order_by("-occurred_at")
    calling, groups = runs.filter(called_tool(tool)), []
    if last := calling.filter(replay_id=None).values_list("occurred_at", flat=True).first():
        groups.append(runs.filter(replay_id=None, occurred_at__lte=last))
    if replay_id := calling.exclude(replay_id=None).values_list("replay_id", flat=True).first():
        groups.append(runs.filter(replay_id=replay_id))
    own = {entry.run.pk for entry in entries if entry.run}
    for group in groups:
        lists = (
            names for pk, names in group.values_list("pk", "tool_list")[:RUNS_READ_FOR_NAMES] if pk not in own
        )
        recorded.add_tools({tool, *"".join(filter(None, lists)).split(TOOL_SEPARATOR)} - {""})

"""Reads what a gate's conditions need. It makes no result, and calls no evaluator."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from evals.evaluators.queries import find_handle
from evals.gates.prohibitions import quotes_traces, unseen_prohibitions
from evals.gates.schemas import Check, Selection
from evals.gates.scores import stored_scores
from evals.gates.selecting import select
from evals.gates.sources import ERASED, Graded, MadeCall, Unit, sources
from evals.models import EvaluatorVersion, Result
from evals.results.freshness import CURRENT
from evals.scoring.gates.definition import CALLS, VERDICT, Rules, evaluator_of, is_corrected
from evals.scoring.gates.evidence import Evidence, Reading, SeenCall, Side
from evals.scoring.lasting_failures import fails_for_good
from evals.scoring.text import clip
from evals.scoring.tool_calls.loose_match import decoded, plain_name
from evals.scoring.verdict import Conduct
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.runs.storage import load_calls
from portal.traces.failures import has_failed
from portal.traces.values import safe_value

_NOT_GRADED = Graded(None, "No replay graded it on this.")
_CRASHED = "The agent crashed or never answered."


class Gathered(NamedTuple):
    evidence: Evidence
    # By a prohibition's key, the recorded text nearest to what it names. Only readers of traces may see it.
    nearest: dict[str, str]


def gather(actor: Actor, rules: Rules, check: Check) -> Gathered:
    candidate, units = _side(actor, check.candidate, rules.metrics)
    watched, nearest = rules.watched, {}
    _load_calls(units, watched)
    candidate.readings[CALLS] = [_calls(unit, watched) for unit in units]
    for key, unseen in unseen_prohibitions(actor.project, rules.prohibitions, units).items():
        advice = 'Correct it, or add "unseen": true to the condition if it is meant to be unseen.'
        cause = unseen.sentence(name_nearest=not quotes_traces(unseen))
        candidate.unseen[key] = f"{cause} {advice}" if unseen.can_be_marked else cause
        if unseen.nearest is not None and quotes_traces(unseen):
            nearest[key] = clip(unseen.nearest)
    baseline = _side(actor, check.baseline, rules.compared)[0] if check.baseline else None
    return Gathered(Evidence(candidate=candidate, baseline=baseline), nearest)


def _side(actor: Actor, wanted: Selection, metrics: Sequence[str]) -> tuple[Side, list[Unit]]:
    side, units = select(actor, wanted)
    side.checks = sorted({name for unit in units for name in (*unit.checks, *(unit.check_names or ()))})
    for metric in metrics:
        if metric == VERDICT:
            side.readings[metric] = [_graded(unit, unit.verdict or _NOT_GRADED) for unit in units]
        elif handle := evaluator_of(metric):
            version = find_handle(actor.project, handle)
            side.readings[metric] = _scores(version, wanted, units, with_checks=not is_corrected(metric))
            if is_corrected(metric) and (audit := sources.audit(actor, version, side.readings[metric])):
                side.audits[metric] = audit
        else:
            side.readings[metric] = _of_check(units, metric.removeprefix("check:"))
    return side, units


def _of_check(units: Sequence[Unit], name: str) -> list[Reading]:
    """Every trial of each test that has the check, or that may have it for all that is known."""
    having = {unit.case for unit in units if name in unit.checks or name in (unit.check_names or ())}
    lacking = {unit.case for unit in units if unit.check_names is not None} - having
    return [_graded(unit, unit.checks.get(name, _NOT_GRADED)) for unit in units if unit.case not in lacking]


def _graded(unit: Unit, graded: Graded) -> Reading:
    return _earned(unit.reading().model_copy(update=vars(graded)), unit.conduct)


def _scores(
    version: EvaluatorVersion, wanted: Selection, units: Sequence[Unit], with_checks: bool
) -> list[Reading]:
    """What a replay's own further check stored, or else the version's result for the run."""
    readings = stored_scores(version.project, version, wanted, units)
    if wanted.production is not None:
        return _of_production(readings, units)
    if wanted.replay_id:
        _drop_undeserved_failures(version, units, readings)
    for unit, reading in zip(units, readings, strict=True):
        if unit.may_not_belong:
            _set_aside(reading)
    return [
        _graded(unit, unit.evaluators[version.handle])
        if with_checks and _own_counts(unit.evaluators.get(version.handle), stored)
        else _earned(stored, unit.conduct)
        for unit, stored in zip(units, readings, strict=True)
    ]


def _drop_undeserved_failures(
    version: EvaluatorVersion, units: Sequence[Unit], readings: list[Reading]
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
            if fails_for_good(version.rule.config, held, called, answers_count=unit.ended_early == "limit"):
                lasting.add(pk)
    for pk in early.keys() - lasting:
        early[pk][2].value = None


def _own_counts(own: Graded | None, stored: Reading) -> bool:
    return own is not None and (own.value is not None or not stored.evaluated_at)


def _of_production(readings: list[Reading], units: Sequence[Unit]) -> list[Reading]:
    """A conversation is as incomplete as any of its turns."""
    by_run = {unit.run.run_id: unit for unit in units if unit.run}
    turns: dict[str, list[Unit]] = {}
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
        _earned(reading, Conduct(crashed=reading.crashed, unfinished=unfinished))
    return readings


def _set_aside(reading: Reading) -> None:
    """For a run that may have been another candidate's, so that not even its zero stands."""
    if reading.value is not None:
        reading.value, reading.set_aside = None, reading.value


def _earned(reading: Reading, conduct: Conduct) -> Reading:
    if (earned := conduct.earned(reading.value)) != reading.value:
        reading.value, reading.set_aside = earned, reading.value
    if reading.value is None:
        reading.missing = _why_incomplete(conduct) or reading.missing
    return reading


def _why_incomplete(conduct: Conduct) -> str | None:
    return conduct.unfinished or (_CRASHED if conduct.crashed else None)


def _load_calls(units: Sequence[Unit], watched: Mapping[str, set[str]]) -> None:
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


def _calls(unit: Unit, watched: Mapping[str, set[str]]) -> Reading:
    reading = unit.reading()
    reading.missing, reading.calls_lost = _why_incomplete(unit.conduct), unit.calls_lost
    for call in unit.calls or ():
        if (names := watched.get(plain_name(call.tool))) is not None:
            reading.calls += _narrowed(call, names)
    if unit.may_not_belong and reading.calls:
        # They cannot fail a candidate whose they may not be, and no coverage may excuse them.
        reading.calls, reading.calls_lost = [], True
    if unit.calls is None and unit.run and unit.run.tool_names is None and reading.missing != ERASED:
        reading.missing = "The trace shows no agent activity, so any tool may have been called."
    return reading


def _narrowed(call: MadeCall, names: set[str]) -> Iterator[SeenCall]:
    """A decision's file travels, so it holds no more of a call than the gate reads."""
    given = decoded(call.arguments)
    for each in map(decoded, given if isinstance(given, list) and given else [given]):
        kept = None
        if isinstance(each, dict):
            kept = safe_value({name: value for name, value in each.items() if plain_name(name) in names})
        yield SeenCall(tool=call.tool, arguments=kept, failed=call.failed)

"""Reads what a gate's conditions need. It makes no result, and calls no evaluator."""

from collections.abc import Mapping, Sequence

from evals.gates.schemas import Check, Selection
from evals.gates.scores import stored_scores
from evals.gates.selecting import select
from evals.gates.sources import Graded, Unit, sources
from evals.scoring.gates.definition import CALLS, VERDICT, Rules, evaluator_of, is_corrected
from evals.scoring.gates.evidence import Evidence, Reading, SeenCall, Side
from evals.versions import find_handle
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.filters import called
from portal.runs.loading import load_runs
from portal.runs.models import StoredRun
from portal.traces.values import safe_value


def gather(actor: Actor, rules: Rules, check: Check) -> Evidence:
    candidate, units = _side(actor, check.candidate, rules.metrics)
    candidate.readings[CALLS] = _calls(units, rules.watched)
    seen = {call.tool for reading in candidate.readings[CALLS] for call in reading.calls}
    declared = candidate.known_tools
    candidate.known_tools = {
        tool: sorted(names.intersection(declared.get(tool, ())))
        for tool, names in rules.watched.items()
        if tool in declared or tool in seen or was_ever_called(actor.project, tool)
    }
    baseline = _side(actor, check.baseline, rules.compared)[0] if check.baseline else None
    if baseline:
        baseline.known_tools = {}
    return Evidence(candidate=candidate, baseline=baseline)


def was_ever_called(project: Project, tool: str) -> bool:
    return StoredRun.of(project).filter(called(tool)).exists()


def _side(actor: Actor, wanted: Selection, metrics: Sequence[str]) -> tuple[Side, list[Unit]]:
    side, units = select(actor, wanted)
    for metric in metrics:
        if not (handle := evaluator_of(metric)):
            side.readings[metric] = _graded(units, metric)
            continue
        version = find_handle(actor.project, handle)
        side.readings[metric] = stored_scores(actor.project, version, wanted, units)
        if is_corrected(metric) and (audit := sources.audit(actor, version, side.readings[metric])):
            side.audits[metric] = audit
    return side, units


def _graded(units: Sequence[Unit], metric: str) -> list[Reading]:
    """Every trial of each test that has the check, or that may have it for all that is known."""
    having = {unit.case for unit in units if unit.graded and metric in unit.graded}
    known = {unit.case for unit in units if unit.graded is not None}
    lacking = set() if metric == VERDICT else known - having
    readings = []
    for unit in units:
        if unit.case not in lacking:
            graded = (unit.graded or {}).get(metric) or Graded(None, "No replay graded it on this.")
            outcome = {"missing": unit.void} if unit.void else vars(graded)
            readings.append(unit.reading().model_copy(update=outcome))
    return readings


def _calls(units: Sequence[Unit], watched: Mapping[str, set[str]]) -> list[Reading]:
    to_read = [
        unit.run
        for unit in units
        if unit.calls is None and unit.run and watched.keys() & set(unit.run.tool_names or ())
    ]
    recorded = {
        run.run_id: [
            SeenCall(
                tool=call.name,
                arguments=safe_value(call.arguments) if isinstance(call.arguments, dict) else None,
                # A call that is known only from the model's request may never have been carried out.
                failed=call.error is not None or (call.span_id is None and call.result is None),
            )
            for call in run.tool_calls
            if call.name in watched
        ]
        for run in load_runs(to_read)
    }
    readings = []
    for unit in units:
        reading = unit.reading()
        calls = recorded.get(reading.run_id or "", []) if unit.calls is None else unit.calls
        reading.calls = [_narrowed(call, watched[call.tool]) for call in calls if call.tool in watched]
        reading.missing = unit.void or unit.cut_short
        if unit.run and unit.run.erased_at:
            reading.calls, reading.missing = [], "The run was erased, so any tool may have been called."
        if unit.calls is None and unit.run and not reading.missing:
            if unit.run.tool_names is None:
                reading.missing = "The trace shows no agent activity, so any tool may have been called."
            elif unit.run.failed:
                reading.missing, reading.crashed = "The run failed before its end.", True
        readings.append(reading)
    return readings


def _narrowed(call: SeenCall, names: set[str]) -> SeenCall:
    """A decision's file travels, so it holds no more of a call than the gate reads."""
    if call.arguments is None:
        return call
    kept = {name: value for name, value in call.arguments.items() if name in names}
    return call.model_copy(update={"arguments": kept})

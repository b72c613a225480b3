"""What release gates read of replays and their trials."""

import json
from collections.abc import Iterable, Sequence
from uuid import UUID

from evals.gates.sources import Graded, Unit, sources
from evals.scoring.gates.definition import VERDICT
from evals.scoring.gates.evidence import SeenCall, Side
from portal.core.batches import in_batches
from portal.core.models import Project
from portal.core.registry.tokens import digest
from portal.traces.values import safe_value
from replays.engine.scenes.grading import Result
from replays.engine.trials.result import TrialResult
from replays.models import Replay, ReplayTest, Trial
from replays.models.packed import unpack
from replays.records import find_replay

RECENT_REPLAYS = 100
RECENT_TESTS = 1000
_ENDED_EARLY = {
    "time_limit": "The trial ran out of time before the conversation ended.",
    "too_many_calls": "The trial was ended for making too many tool calls.",
}


def offer_to_gates() -> None:
    sources.find_replay = find_replay
    sources.replay = _replay
    sources.describe_trials = _describe_trials
    sources.replay_choices = _replay_choices
    sources.check_names = _check_names


def _replay(project: Project, replay_id: UUID) -> tuple[Side, list[Unit]]:
    # Read before its trials, so that one which is called finished has them all.
    replay = find_replay(project, replay_id)
    side = Side(kind="replay", title=f"Replay {replay.name}", selection={})
    _mark(side, [replay])
    tests = {test.pk: test for test in ReplayTest.of(project).filter(replay=replay)}
    trials = Trial.of(project).filter(test__replay=replay).select_related("run")
    units = []
    for trial in trials.defer("output", "run__span_keys").iterator():
        units.append(Unit(case=tests[trial.test_id].name, run=trial.run))
        _describe(units[-1], side, trial, tests[trial.test_id].production)
    played = {unit.case for unit in units}
    units += [
        Unit(case=test.name, void="The test has no trial.", graded=_ungraded(test.production), calls=[])
        for test in tests.values()
        if test.name not in played
    ]
    return side, sorted(units, key=lambda unit: (unit.case, unit.trial or 0))


def _describe_trials(project: Project, side: Side, units: Sequence[Unit]) -> None:
    by_run = {unit.run.pk: unit for unit in units if unit.run and unit.run.replay_id}
    replay_ids = {unit.run.replay_id for unit in by_run.values() if unit.run and unit.run.replay_id}
    _mark(side, Replay.of(project).filter(replay_id__in=replay_ids).select_related("suite"))
    for batch in in_batches(by_run):
        for trial in Trial.of(project).filter(run__in=batch).select_related("test").defer("output"):
            assert trial.run_id
            _describe(by_run[trial.run_id], side, trial, trial.test.production)


def _mark(side: Side, replays: Iterable[Replay]) -> None:
    for replay in replays:
        side.client_reported |= replay.kind == Replay.Kind.CLIENT
        side.sandbox |= replay.kind == Replay.Kind.SANDBOX
        side.running |= replay.finished_at is None
        if replay.stopped:
            side.stopped = replay.stopped.get("message") or "No reason was recorded."
        if replay.suite:
            for tool in json.loads(unpack(replay.suite.packed_tools))["tools"]:
                side.known_tools.setdefault(tool["name"], []).extend(_argument_names(tool.get("parameters")))


def _argument_names(schema: object) -> list[str]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return list(properties) if isinstance(properties, dict) else []


def _describe(unit: Unit, side: Side, trial: Trial, production: list[Result] | None) -> None:
    unit.trial, unit.calls, unit.graded = trial.number, [], _ungraded(production)
    if trial.result is None:
        unit.void = "The trial was cancelled." if trial.finished_at else "The trial has not finished."
        return
    result = TrialResult.model_validate(trial.result)
    unit.calls = _calls(trial, result)
    if not result.valid:
        # Not the fault's message, which can quote the conversation to someone who may not read traces.
        cause = f" ({result.fault.code})" if result.fault else ""
        unit.void = f"The trial is invalid{cause}. Its page says why."
        return
    side.repeats_a_recording |= result.model_calls.recorded > 0
    unit.simulated, unit.crashed = bool(result.answers.get("simulated")), result.crash is not None
    crashed = "The agent crashed, so the trial shows only part of a conversation."
    unit.cut_short = crashed if result.crash else _ENDED_EARLY.get(result.ended)
    unit.graded = {f"check:{check.get('name')}": _check(check, unit.cut_short) for check in result.checks}
    unit.graded[VERDICT] = _verdict(result, list(unit.graded.values()))


def _ungraded(production: list[Result] | None) -> dict[str, Graded] | None:
    """Until a trial shows a test's checks, production's results name them."""
    if not production:
        return None
    metrics = [VERDICT, *(f"check:{check.get('name')}" for check in production)]
    return dict.fromkeys(metrics, Graded(None, "The trial was not graded."))


def _check(check: Result, cut_short: str | None) -> Graded:
    passed, rule = check.get("passed"), str(check.get("digest"))
    if not isinstance(passed, bool):
        return Graded(None, str(check.get("reason") or "The check was not graded."), rule)
    return Graded(None, cut_short, rule) if passed and cut_short else Graded(float(passed), None, rule)


def _verdict(result: TrialResult, checks: list[Graded]) -> Graded:
    """Stricter than the trial's own: a check that was not graded might have failed it."""
    rule = digest(sorted(str(check.rule) for check in checks))
    if result.crash or result.passed is False or any(check.value == 0 for check in checks):
        return Graded(0, None, rule)
    gap = next((check.missing for check in checks if check.missing), None)
    if gap or not checks or not result.passed:
        return Graded(None, gap or "No check was graded.", rule)
    return Graded(1, None, rule)


def _calls(trial: Trial, result: TrialResult) -> list[SeenCall]:
    """Whatever effect the scene gave the tool: a write that it took for a read was still asked for."""
    made = [
        (
            event.get("tool"),
            event.get("arguments"),
            event.get("source", "failed") == "failed" or bool(event.get("error")),
        )
        for event in trial.events
        if event.get("kind") in ("tool_call", "unanswered_call")
    ]
    logged = [call[:2] for call in made]
    made += [
        (action.tool, action.arguments, action.source == "failed")
        for action in result.actions
        if (action.tool, action.arguments) not in logged
    ]
    return [
        SeenCall(
            tool=str(tool), arguments=safe_value(given) if isinstance(given, dict) else None, failed=failed
        )
        for tool, given, failed in made
    ]


def _replay_choices(project: Project) -> dict[str, str]:
    recent = Replay.of(project).order_by("-pk")[:RECENT_REPLAYS]
    return {str(each.replay_id): f"{each.name} ({each.created_at:%Y-%m-%d %H:%M})" for each in recent}


def _check_names(project: Project) -> list[str]:
    tests = ReplayTest.of(project).order_by("-pk").values_list("production", flat=True)[:RECENT_TESTS]
    trials = Trial.of(project).filter(number=1).order_by("-pk").values_list("result__checks", flat=True)
    listed = [*tests, *trials[:RECENT_TESTS]]
    return sorted({str(check.get("name")) for checks in listed for check in checks or ()})

"""A stored replay's fault trials: plan them for the workers, and give them to a gate."""

from django.db import transaction

from evals.gates.candidates import ERASED
from evals.scoring.gates.definition import FAULTS
from evals.scoring.gates.records import GateReading, GateSide
from evals.scoring.verdict import held_by
from replays.engine.fault_trials.plan import MOST_ORDINARY_TRIALS, plan_faults
from replays.engine.reports.fault_summary import FINDINGS
from replays.engine.trial_server.log import Event
from replays.models import Replay, ReplayTest, Trial

# A trial's own note could quote the conversation to someone who may not read traces.
_NO_VERDICT = "The fault trial has no verdict. Its page says why."
_NOT_PLAYED = "Not all of the scene's fault trials were played. The replay's page says why."


def ordinary_events(scene: ReplayTest) -> list[list[Event]]:
    """The events of the scene's ordinary trials that worked. An erased trial has none."""
    trials = Trial.across_projects.filter(test=scene, is_fault_trial=False, packed_events__isnull=False)
    found = []
    for trial in trials.defer("output").order_by("number").iterator(MOST_ORDINARY_TRIALS):
        if (result := trial.outcome) and result.worked:
            found.append(trial.events)
        if len(found) == MOST_ORDINARY_TRIALS:
            break
    return found


def add_fault_trials(replay: Replay) -> None:
    """Call this once the ordinary trials have all ended. Several workers may do so at once."""
    unplanned = ReplayTest.across_projects.filter(
        replay=replay, replay__stopped__isnull=True, replay__finished_at=None, faults_planned=None
    )
    for scene in unplanned.defer("production").order_by("pk"):
        if not (ordinary := ordinary_events(scene)):
            continue
        faults = plan_faults(ordinary)
        with transaction.atomic():
            row = ReplayTest.across_projects.filter(pk=scene.pk, faults_planned=None)
            if row.update(faults_planned=len(faults)):
                Trial.across_projects.bulk_create(
                    Trial(
                        project_id=scene.project_id,
                        test=scene,
                        number=number,
                        is_fault_trial=True,
                        injected=fault.model_dump(),
                    )
                    for number, fault in enumerate(faults[: replay.max_fault_trials], 1)
                )


def add_fault_readings(side: GateSide, replay: Replay) -> None:
    """A reading for each fault trial with a result, and one for each scene that lacks some."""
    readings = side.readings[FAULTS] = []
    trials = Trial.of(replay.project).filter(test__replay=replay, is_fault_trial=True, run__isnull=False)
    played: dict[int, list[Trial]] = {}
    for trial in (
        trials.select_related("run").defer("output", "packed_events", "run__span_keys").order_by("number")
    ):
        played.setdefault(trial.test_id, []).append(trial)
    for scene in ReplayTest.of(replay.project).filter(replay=replay).defer("production").order_by("name"):
        own = played.get(scene.pk, [])
        readings += [_reading(side, scene.name, trial) for trial in own]
        if scene.faults_planned is None or len(own) < scene.faults_planned:
            readings.append(GateReading(case=scene.name, missing=_NOT_PLAYED))


def _reading(side: GateSide, scene: str, trial: Trial) -> GateReading:
    result, run = trial.outcome, trial.run
    assert result and result.injected and run
    held = held_by(result.verdict)
    held = None if held and run.erased_at else held
    side.add_network(result.ran_unsealed, result.reached)
    side.faults_code_only |= result.injected.code_only
    side.faults_failed += held is False
    opinion = " (in the judge's opinion)" * result.injected.judged
    return GateReading(
        case=scene,
        trial=trial.number,
        run_id=run.run_id,
        run_revisions={run.run_id: run.revision},
        value=None if held is None else float(held),
        missing=None if held is not None else ERASED if run.erased_at else _NO_VERDICT,
        simulated=result.rests_on_simulated,
        erased=bool(run.erased_at),
        findings=[FINDINGS[finding.code] + opinion for finding in result.injected.findings],
    )

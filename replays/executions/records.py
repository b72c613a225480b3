"""Claim, store and stop a replay's trials, and read them back as the engine's record."""

import json
from typing import Any, cast
from uuid import UUID, uuid5

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from evals.results.blind_review import TOTALS, Runs, blinding, hidden_among, is_hidden_run
from portal.core.actors import Actor
from portal.core.background import Leases
from portal.core.models import Project
from portal.runs.ingest import ingest_trial
from portal.runs.models import StoredRun
from portal.traces.values import safe_text, safe_value
from replayproof.common.refusals import Refusal, not_found
from replayproof.common.wire import MAX_OUTPUT_CHARACTERS
from replays.engine.scenes.folders import PROVENANCE
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import Cause, ReplayRecord, TrialResult
from replays.engine.trials.spans import as_trace
from replays.executions.agents import AgentRegistry
from replays.executions.fault_trials import add_fault_trials
from replays.models import Replay, ReplayTest, SuiteScene, Trial, pack

MAX_REPLAY_TRIALS = 10_000
TRIAL_LEASES = Leases(Trial.across_projects.filter(finished_at=None), counter="attempts", most_claims=3)


def find_replay(project: Project, replay_id: UUID) -> Replay:
    if replay := Replay.of(project).select_related("suite", "project").filter(replay_id=replay_id).first():
        return replay
    raise not_found("replay with this id", "Use an id from `replayproof replays list`.")


def production_traces(scene: SuiteScene) -> list[str]:
    try:
        named = json.loads(scene.files[PROVENANCE])["trace_ids"]
        return [safe_text(each) for each in named if isinstance(each, str)]
    except (LookupError, TypeError, ValueError, RecursionError):
        return []


def runs_of_same_scenes(runs: Runs) -> QuerySet[Any]:
    replayed_scenes = Trial.across_projects.filter(run__in=runs).values("test")
    return Trial.across_projects.filter(test__in=replayed_scenes, run__isnull=False).values("run")


def hidden_runs(actor: Actor, shown: Runs = TOTALS) -> QuerySet[StoredRun] | None:
    """The runs whose scores this person may not see yet, or None when nothing is hidden."""
    hidden = blinding.hidden_from(actor, shown)
    return None if hidden is None else StoredRun.of(actor.project).filter(is_hidden_run(hidden))


def replay_record(replay: Replay, reader: Actor | None = None) -> ReplayRecord:
    """The replay with its finished trials. What `reader` has yet to review blind is left out."""
    finished = Trial.of(replay.project).filter(test__replay=replay, result__isnull=False)
    replayed_scenes = ReplayTest.of(replay.project).filter(replay=replay)
    planned = Count("trials", filter=Q(trials__is_fault_trial=False))
    replayed_scenes = replayed_scenes.annotate(planned=planned).order_by("name")
    unseen: set[str] = set()
    if reader:
        unseen = hidden_among(
            reader,
            {run_id for replayed in replayed_scenes if replayed.production for run_id in replayed.trace_ids},
        )
        if (hidden := hidden_runs(reader, finished.values("run"))) is not None:
            finished = finished.exclude(run__in=hidden.values("pk"))
    scenes = {
        replayed.pk: {
            "name": replayed.name,
            "production": replayed.production
            if replayed.production and unseen.isdisjoint(replayed.trace_ids)
            else [],
            "trials": [],
            "planned": replayed.planned,
            "fault_trials": [],
            "faults_planned": replayed.faults_planned,
        }
        for replayed in replayed_scenes
    }
    for trial in finished.order_by("number").only("test", "is_fault_trial", "result", "amendments"):
        scenes[trial.test_id]["fault_trials" if trial.is_fault_trial else "trials"].append(trial.outcome)
    copied = ("agent", "model_answers", "customer", "scenes_left_out", "stopped", "model_calls", "cost_usd")
    return ReplayRecord.model_validate(
        {
            "run_id": str(replay.replay_id),
            "started_at": replay.created_at.isoformat(timespec="seconds"),
            "scenes": list(scenes.values()),
            "max_fault_trials": replay.max_fault_trials,
            **{name: getattr(replay, name) for name in copied},
        }
    )


def claimable() -> QuerySet[Trial]:
    """The trials that are free. Only a scene's first trial is free until production has been graded."""
    return TRIAL_LEASES.claimable().filter(Q(number=1) | Q(test__production__isnull=False))


def runnable(agents: AgentRegistry) -> QuerySet[Replay]:
    ours = Q(kind=Replay.Kind.SANDBOX)
    for slug, name in agents:
        ours |= Q(kind=Replay.Kind.AGENT, project__slug=slug, agent=name)
    has_work = Exists(claimable().filter(test__replay=OuterRef("pk")))
    found = Replay.across_projects.filter(ours, has_work, finished_at=None)
    return found.select_related("project", "suite__project").order_by(
        F("last_turn_at").asc(nulls_first=True), "pk"
    )


def claim(replay: Replay) -> Trial | None:
    """Claim every scene's first trial before any second one, so that a stopped replay covers most scenes."""
    trials = claimable().filter(test__replay=replay).select_related("test").defer("test__production")
    if trial := TRIAL_LEASES.claim(trials.order_by("number", "pk")):
        trial.test.replay = replay
    return trial


@transaction.atomic
def store_trial(trial: Trial, result: TrialResult, events: list[Event], output: str = "") -> bool:
    """Store the result and its run. Return False if a worker or a cancellation had finished the trial."""
    row = Trial.across_projects.filter(pk=trial.pk)
    if not row.filter(finished_at=None).update(finished_at=timezone.now()):
        return False
    replayed, replay = trial.test, trial.test.replay
    case_id = _dataset_case_id(replayed)
    # The prefix `metadata.` makes these the run's attributes, by which an experiment pairs trials with cases.
    own = {"test": replayed.name, "trial": trial.number, "valid": result.valid, "case_id": case_id}
    attributes = {f"metadata.{name}": value for name, value in own.items()}
    group, noun = (
        (replay.fault_runs_id, "fault trial") if trial.is_fault_trial else (replay.replay_id, "trial")
    )
    trace_id = uuid5(group, f"{replayed.name}/{trial.number}").hex
    trace = as_trace(events, trace_id, f"{replayed.name}, {noun} {trial.number}", attributes)
    if not (run := ingest_trial(replay.project, group, trace)):
        raise Refusal("trial_too_large", "A trial holds more than a run may. Lower its turn limit.", 413)
    row.update(
        result=safe_value(result.model_dump(mode="json")),
        packed_events=pack(events),
        output=safe_text(output[-MAX_OUTPUT_CHARACTERS:]),
        run=run,
    )
    return True


def _dataset_case_id(replayed: ReplayTest) -> str | None:
    scenes = SuiteScene.across_projects.filter(suite=replayed.replay.suite_id, suite__from_dataset=True)
    scene = scenes.filter(name=replayed.name).first() if replayed.replay.suite_id else None
    return json.loads(scene.files[PROVENANCE]).get("case_id") if scene else None


def finish_if_done(replay: Replay) -> None:
    """Call this after the trial's transaction, or the last two trials could each see the other as open."""
    unfinished = Trial.across_projects.filter(test__replay=replay, finished_at=None)
    plans_faults = replay.max_fault_trials and replay.kind == Replay.Kind.AGENT
    if plans_faults and not unfinished.filter(is_fault_trial=False).exists():
        add_fault_trials(replay)
    if not unfinished.exists():
        Replay.across_projects.filter(pk=replay.pk, finished_at=None).update(finished_at=timezone.now())


def stop(replay: Replay, cause: Cause, *, running_too: bool) -> None:
    """Close the replay's open trials without a result. If it was stopped before, the first cause stays."""
    trials = TRIAL_LEASES.unfinished if running_too else TRIAL_LEASES.claimable()
    with transaction.atomic():
        # Lock the trials before the replay, in the same order as when a trial is stored.
        trials.filter(test__in=replay.tests.values("pk")).update(finished_at=timezone.now())
        unstopped = Replay.across_projects.filter(pk=replay.pk, finished_at=None, stopped__isnull=True)
        unstopped.update(stopped=cause.model_dump())
    finish_if_done(replay)


def _cluster(setting: str) -> int:
    return cast(int, settings.Q_CLUSTER[setting])


def worker_slots() -> range:
    """A slot for each worker that may play trials at once. One worker is left for scoring and indexing."""
    return range(max(1, _cluster("workers") - 1))


def time_slice_seconds() -> float:
    """How long a task starts trials. Each slice repeats the warm-up, but a lone worker has other tasks."""
    return _cluster("timeout") * (0.15 if _cluster("workers") > 1 else 0.05)


def longest_trial_seconds() -> float:
    """The time limit of a trial. A time slice and its last trial together fit in one task."""
    return _cluster("timeout") * 0.8

"""A stored replay in the engine's form, so that the portal and the command count with the same code."""

import json
from typing import Any
from uuid import UUID, uuid5

from django.db import transaction
from django.db.models import Count, QuerySet
from django.utils import timezone

from evals.results.blind_review import TOTALS, Runs, blinding, hidden_among, is_hidden_run
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.ingest import ingest_trial
from portal.runs.models import StoredRun
from portal.traces.values import safe_text, safe_value
from replayproof.common.refusals import Refusal, not_found
from replays.engine.scenes.folders import PROVENANCE
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import ReplayRecord, TrialResult
from replays.engine.trials.spans import as_trace
from replays.models import Replay, ReplayTest, SuiteScene, Trial, pack


def find_replay(project: Project, replay_id: UUID) -> Replay:
    if replay := Replay.of(project).select_related("suite", "project").filter(replay_id=replay_id).first():
        return replay
    raise not_found("replay with this id", "Use an id from `replayproof replays list`.")


def production_traces(scene: SuiteScene) -> list[str]:
    """As its provenance names them, which a scene need not have."""
    try:
        named = json.loads(scene.files[PROVENANCE])["trace_ids"]
        return [safe_text(each) for each in named if isinstance(each, str)]
    except (LookupError, TypeError, ValueError, RecursionError):
        return []


def runs_of_same_scenes(runs: Runs) -> QuerySet[Any]:
    tests = Trial.across_projects.filter(run__in=runs).values("test")
    return Trial.across_projects.filter(test__in=tests, run__isnull=False).values("run")


def hidden_runs(actor: Actor, shown: Runs = TOTALS) -> QuerySet[StoredRun] | None:
    """Those whose scores this person may not see yet. None when nothing is hidden."""
    hidden = blinding.hidden_from(actor, shown)
    return None if hidden is None else StoredRun.of(actor.project).filter(is_hidden_run(hidden))


def replay_record(replay: Replay, reader: Actor | None = None) -> ReplayRecord:
    """With the trials that have finished. With a reader, without what they have yet to review blind."""
    finished = Trial.of(replay.project).filter(test__replay=replay, result__isnull=False)
    tests = ReplayTest.of(replay.project).filter(replay=replay).annotate(planned=Count("trials"))
    tests = tests.order_by("name")
    unseen: set[str] = set()
    if reader:
        unseen = hidden_among(
            reader, {run_id for test in tests if test.production for run_id in test.trace_ids}
        )
        if (hidden := hidden_runs(reader, finished.values("run"))) is not None:
            finished = finished.exclude(run__in=hidden.values("pk"))
    scenes = {
        test.pk: {
            "name": test.name,
            "production": test.production if test.production and unseen.isdisjoint(test.trace_ids) else [],
            "trials": [],
            "planned": test.planned,
        }
        for test in tests
    }
    for trial in finished.order_by("number").only("test", "result", "amendments"):
        scenes[trial.test_id]["trials"].append(trial.outcome)
    copied = ("agent", "model_answers", "customer", "scenes_left_out", "stopped", "model_calls", "cost_usd")
    return ReplayRecord.model_validate(
        {
            "run_id": str(replay.replay_id),
            "started_at": replay.created_at.isoformat(timespec="seconds"),
            "scenes": list(scenes.values()),
            **{name: getattr(replay, name) for name in copied},
        }
    )


# MERGED: Keeps a finished trial, and makes it a run that can be scored and reviewed like any other.


MAX_OUTPUT_CHARACTERS = 20_000


@transaction.atomic
def store_trial(trial: Trial, result: TrialResult, events: list[Event], output: str = "") -> bool:
    """False if it was finished before, by another worker or by cancelling."""
    row = Trial.across_projects.filter(pk=trial.pk)
    if not row.filter(finished_at=None).update(finished_at=timezone.now()):
        return False
    test, replay = trial.test, trial.test.replay
    # `metadata.` makes them the run's attributes, by which an experiment can pair trials with cases.
    own = {"test": test.name, "trial": trial.number, "valid": result.valid, "case_id": _case_of(test)}
    attributes = {f"metadata.{name}": value for name, value in own.items()}
    trace_id = uuid5(replay.replay_id, f"{test.name}/{trial.number}").hex
    trace = as_trace(events, trace_id, f"{test.name}, trial {trial.number}", attributes)
    if not (run := ingest_trial(replay.project, replay.replay_id, trace)):
        raise Refusal("trial_too_large", "A trial holds more than a run may. Lower its turn limit.", 413)
    row.update(
        result=safe_value(result.model_dump(mode="json")),
        packed_events=pack(events),
        output=safe_text(output[-MAX_OUTPUT_CHARACTERS:]),
        run=run,
    )
    return True


def _case_of(test: ReplayTest) -> str | None:
    """The dataset case that the test's scene was made from."""
    scenes = SuiteScene.across_projects.filter(suite=test.replay.suite_id, suite__from_dataset=True)
    scene = scenes.filter(name=test.name).first() if test.replay.suite_id else None
    return json.loads(scene.files[PROVENANCE]).get("case_id") if scene else None


def finish_if_done(replay: Replay) -> None:
    """Call it after the trial's own transaction, or two last trials would each see the other as open."""
    if not Trial.across_projects.filter(test__replay=replay, finished_at=None).exists():
        Replay.across_projects.filter(pk=replay.pk, finished_at=None).update(finished_at=timezone.now())

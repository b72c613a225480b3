"""Keeps a finished trial, and makes it a run that can be scored and reviewed like any other."""

import json
from uuid import uuid5

from django.db import transaction
from django.utils import timezone

from portal.runs.ingest import ingest_trial
from portal.traces.values import safe_text, safe_value
from replayproof.common.refusals import Refusal
from replays.engine.scenes.layout import PROVENANCE
from replays.engine.trials.result import TrialResult
from replays.engine.trials.spans import as_trace
from replays.engine.world.log import Event
from replays.models import Replay, ReplayTest, SuiteScene, Trial
from replays.models.packed import pack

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

"""The two operations of an upload: announce a local replay, and send its trials."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from django.db.models import Count, Q, QuerySet

from evals.scoring.text import clip
from portal.core.actors import Actor
from portal.core.registry.operation import Plan, Write, register
from portal.core.registry.receipts import digest
from portal.core.scopes import Scope
from portal.traces.values import safe_value
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import TrialResult
from replays.engine.trials.verdict import model_failure, unanswered_turn
from replays.executions.queries import replay_views
from replays.executions.records import find_replay, finish_if_done, store_trial
from replays.models import Replay, ReplayTest, Trial
from replays.uploads.schemas import BegunUpload, LocalReplay, LocalTrials, UploadState

# Uploaded trials get a lease that never expires, so that no worker ever claims one.
_FOR_EVER = datetime(3000, 1, 1, tzinfo=UTC)


@register
class BeginReplayUpload(Write[LocalReplay, BegunUpload]):
    """Announce a local replay and its trials, as `replayproof run --upload` does. Repeating it resumes."""

    name = "begin_replay_upload"
    route = "/replay-uploads"
    command = None
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: LocalReplay) -> Plan:
        effects = [
            f"Stores a replay of {counted(arguments.trial_count, 'trial')}, marked as reported by a client.",
            "It is done once all its trials have been sent. Nothing is run.",
        ]
        if Replay.of(actor.project).filter(replay_id=_replay_id(actor, arguments)).exists():
            effects = ["Nothing changes: this replay is here already. The receipt lists what is missing."]
        proposed = {
            "run_id": arguments.run_id,
            "tests": len(arguments.tests),
            "trials": arguments.trial_count,
        }
        return Plan(before=None, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: LocalReplay) -> BegunUpload:
        replay_id = _replay_id(actor, arguments)
        replay = Replay.of(actor.project).filter(replay_id=replay_id).first()
        replay = replay or _create(actor, replay_id, arguments)
        missing, faults = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        unsent = _announced_trials(replay).filter(finished_at=None)
        for name, number, is_fault_trial in unsent.values_list("test__name", "number", "is_fault_trial"):
            (faults if is_fault_trial else missing)[name].append(number)
        return BegunUpload(**dict(_state(actor, replay)), missing=missing, missing_fault_trials=faults)

    def summarise(self, arguments: LocalReplay, receipt: BegunUpload) -> str:
        trials = counted(receipt.trials, "trial")
        return f"Announced a local replay of {trials}, {receipt.trials_missing:,} still to come."


@register
class UploadReplayTrials(Write[LocalTrials, UploadState]):
    """Send trials of a local replay that was announced. A trial that is here already stays as it is."""

    name = "upload_replay_trials"
    route = "/replay-uploads/{replay_id}/trials"
    command = None
    scopes = (Scope.EVALS_WRITE,)
    # The announcement counted against the limits, and it bounds how many trials can follow.
    limited = False

    def plan(self, actor: Actor, arguments: LocalTrials) -> Plan:
        _announced(actor, arguments)
        proposed = {"replay_id": str(arguments.replay_id), "trials": len(arguments.trials)}
        return Plan(before=None, proposed=proposed, effects=["Each trial becomes a run with a proof page."])

    def apply(self, actor: Actor, arguments: LocalTrials) -> UploadState:
        replay, rows = _announced(actor, arguments)
        for row, sent in zip(rows, arguments.trials, strict=True):
            events = [safe_value(each.model_dump()) for each in sent.events]
            store_trial(row, _as_events_show(sent.result, events), events, sent.output)
            if sent.result.skipped and not replay.skip_judged:
                replay.skip_judged = True
                replay.save(update_fields=["skip_judged"])
        return _state(actor, replay)

    def summarise(self, arguments: LocalTrials, receipt: UploadState) -> str:
        return f"Sent {counted(len(arguments.trials), 'trial')} of a local replay."


def _as_events_show(result: TrialResult, events: list[Event]) -> TrialResult:
    """Apply the current verdict rule to a result, which an older release may have made long ago."""
    if result.injected and not any(event.get("injected") for event in events):
        result.injected = result.injected.model_copy(update={"fired": False, "handled": False})
    if not result.valid or result.crash:
        return result
    cause = model_failure(events) or unanswered_turn(events, result.ended)
    changes: dict[str, Any] = (
        {"crash": cause} if not cause or cause.party == "agent" else {"valid": False, "fault": cause}
    )
    return result.model_copy(update=changes)


def _replay_id(actor: Actor, local: LocalReplay) -> UUID:
    """Derive the id from the content, so that a client can resume an upload without remembering anything."""
    content = local.model_dump(exclude={"name": True, "tests": {"__all__": {"trace_ids"}}})
    return uuid5(NAMESPACE_URL, digest(actor.project.pk, actor.project.created_at, content))


def _create(actor: Actor, replay_id: UUID, local: LocalReplay) -> Replay:
    project = actor.project
    copied = {"agent", "model_answers", "customer", "scenes_left_out", "stopped", "model_calls", "cost_usd"}
    replay = Replay.across_projects.create(
        project=project,
        **local.model_dump(include=copied),
        replay_id=replay_id,
        max_fault_trials=local.max_fault_trials,
        name=local.name or f"Local replay {local.run_id}",
        kind=Replay.Kind.CLIENT,
        origin=actor.origin,
        requested_by=actor.label,
    )
    rows = ReplayTest.across_projects.bulk_create(
        ReplayTest(
            project=project,
            replay=replay,
            **scene.model_dump(exclude={"trials", "planned", "fault_trials"}, exclude_unset=True),
        )
        for scene in local.tests
    )
    trials = (
        Trial(project=project, test=row, number=number, is_fault_trial=is_fault_trial, leased_until=_FOR_EVER)
        for row, scene in zip(rows, local.tests, strict=True)
        for is_fault_trial, numbers in ((False, scene.trials), (True, scene.fault_trials))
        for number in numbers
    )
    # Unplayed trials are closed with no result, as when a replay is stopped in the portal.
    unplayed = (
        Trial(project=project, test=row, number=number, finished_at=replay.created_at)
        for row, scene in zip(rows, local.tests, strict=True)
        for number in sorted(set(range(1, scene.planned + 1)) - set(scene.trials))
    )
    Trial.across_projects.bulk_create([*trials, *unplayed], batch_size=500)
    return replay


def _announced_trials(replay: Replay) -> QuerySet[Trial]:
    return Trial.across_projects.filter(test__replay=replay, leased_until=_FOR_EVER)


def _announced(actor: Actor, arguments: LocalTrials) -> tuple[Replay, list[Trial]]:
    replay = find_replay(actor.project, arguments.replay_id)
    if replay.kind != Replay.Kind.CLIENT:
        message = (
            "The portal's workers run this replay, so no trial can be sent to it. Announce your own replay."
        )
        raise Refusal("not_an_upload", message, 409)
    wanted = [(sent.result.scene, sent.result.trial, bool(sent.result.injected)) for sent in arguments.trials]
    names, numbers, _ = zip(*wanted, strict=True)
    rows = (
        _announced_trials(replay)
        .filter(test__name__in=names, number__in=numbers)
        .select_related("test__replay")
    )
    found = {
        (row.test.name, row.number, row.is_fault_trial): row
        for row in rows.defer("packed_events", "result", "output")
    }
    for name, number, is_fault_trial in wanted:
        if (name, number, is_fault_trial) not in found:
            message = f"Trial {number} of {clip(name)} was not announced. Announce the replay as it is now."
            raise Refusal("trial_not_announced", message, 409)
    return replay, [found[key] for key in wanted]


def _state(actor: Actor, replay: Replay) -> UploadState:
    # Uploads hold the project's lock, so two last requests cannot each see the other's trials as open.
    finish_if_done(replay)
    replay.refresh_from_db()
    counts = _announced_trials(replay).aggregate(
        trials=Count("pk"), trials_missing=Count("pk", filter=Q(result__isnull=True))
    )
    (view,) = replay_views(actor, [replay])
    return UploadState(**view.model_dump(include={"replay_id", "status", "proof_url", "unsealed"}), **counts)

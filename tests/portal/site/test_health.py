import os
import select
import threading
import time
from datetime import timedelta

import pytest
from django.db import OperationalError
from django.test import Client
from django.utils import timezone

from evals.models import BackfillBatch, Job, SamplingRule
from portal.core.models import Heartbeat
from portal.runs.models import Erasure, Retention, UnindexedRun
from portal.site import heartbeats
from portal.site.heartbeats import record_heartbeat
from replays.models import Trial
from tests.portal.traces.spans import turn
from tests.support.faults import broken
from tests.support.portal import eventually
from tests.support.requests import examples

pytestmark = pytest.mark.django_db
NOTICE = "No worker is running"


def ago(**span):
    return timezone.now() - timedelta(**span)


def beat():
    record_heartbeat("this machine")


def answers():
    plain, strict = Client().get("/healthz"), Client().get("/healthz/strict")
    assert (plain.status_code, plain.json()["status"]) == (200, "ok")
    return plain.json()["workers"]["state"], strict.status_code, strict.json().get("error", {}).get("code")


def test_only_the_strict_form_fails_without_workers():
    assert answers() == ("never_seen", 503, "workers_stalled")
    assert Client().get("/healthz").json()["workers"]["silent_seconds"] is None
    beat()
    assert answers() == ("alive", 200, None)
    Heartbeat.objects.update(seen_at=ago(seconds=61))
    assert answers() == ("stalled", 503, "workers_stalled")
    Heartbeat.objects.create(cluster="another machine", workers=3, seen_at=ago(seconds=5))
    assert Client().get("/healthz/strict").json()["workers"]["live"] == 3


@pytest.mark.parametrize("route", ["/healthz", "/healthz/strict"])
def test_both_fail_with_the_database(route):
    with broken(Heartbeat):
        answer = Client().get(route)
    assert (answer.status_code, answer.json()["error"]["code"]) == (503, "unavailable")


def received(recorder):
    """Pass on a beat, and wait for any write that it starts."""
    before = set(threading.enumerate())
    recorder.beat_received()
    for thread in set(threading.enumerate()) - before:
        thread.join()


@pytest.mark.django_db(transaction=True)
def test_a_beat_is_written_only_when_due_and_forgets_old_clusters():
    Heartbeat.objects.create(cluster="retired", workers=1, seen_at=ago(days=2))
    recorder = heartbeats.HeartbeatRecorder(1)
    received(recorder)
    first = Heartbeat.objects.get(cluster=recorder.cluster).seen_at
    received(recorder)
    assert Heartbeat.objects.get().seen_at == first
    recorder.due -= heartbeats.RECORD_SECONDS
    received(recorder)
    assert Heartbeat.objects.get().seen_at > first


@pytest.mark.django_db(transaction=True)
def test_a_database_that_hangs_or_fails_does_not_hold_up_the_supervisor(monkeypatch, caplog):
    calls, may_fail = [], threading.Event()

    def hang_then_fail(cluster):
        calls.append(cluster)
        may_fail.wait(60)
        raise OperationalError("Scripted fault.")

    monkeypatch.setattr(heartbeats, "RETRY_SECONDS", 0)
    recorder = heartbeats.HeartbeatRecorder(1)
    with monkeypatch.context() as patch:
        patch.setattr(heartbeats, "record_heartbeat", hang_then_fail)
        recorder.beat_received()
        recorder.beat_received()
        may_fail.set()
        eventually(lambda: recorder.due <= time.monotonic())
    assert (len(calls), "was not written" in caplog.text) == (1, True)
    received(recorder)
    assert answers() == ("alive", 200, None)


def test_a_worker_in_a_long_task_still_beats(monkeypatch):
    monkeypatch.setattr(heartbeats, "SEND_SECONDS", 0.01)
    beats, worker_end = os.pipe()
    sender = heartbeats.HeartbeatSender(worker_end)
    sender.worker_spawned()
    assert not select.select([beats], [], [], 0.05)[0]
    sender.task_started()
    for _ in range(5):
        assert select.select([beats], [], [], 30)[0] and os.read(beats, 4096)
    sender.task_ended()


def test_each_kind_of_work_can_be_overdue(team):
    examples(team)
    team.record(*turn(7))
    beat()
    assert answers() == ("alive", 200, None)
    late = ago(minutes=16)
    UnindexedRun.across_projects.update(noted_at=late)
    BackfillBatch.objects.update(finished_at=None, leased_until=late)
    BackfillBatch.objects.filter(pk=BackfillBatch.objects.earliest("pk").pk).update(paid=True)
    SamplingRule.across_projects.update(last_slot=late, updated_at=ago(days=1))
    Job.across_projects.update(status="running", leased_until=late)
    Trial.across_projects.filter(finished_at=None).update(leased_until=late)
    Erasure.across_projects.update(created_at=late)
    Retention.across_projects.update_or_create(project=team.project, defaults={"days": 1, "due_at": late})
    assert answers() == ("alive", 503, "work_overdue")
    waited = Client().get("/healthz/strict").json()["waited_seconds"]
    assert {name for name, seconds in waited.items() if seconds >= 960} >= {
        *("search_index", "backfill_batches", "judge_batches"),
        *("sampling_rules", "sampled_jobs", "replay_trials", "erasures", "retention"),
    }


def test_admins_are_told_when_the_workers_stop(team):
    beat()
    assert NOTICE not in team.browser().get("/p/support/").text
    Heartbeat.objects.update(seen_at=ago(seconds=61))
    assert NOTICE in team.browser().get("/p/support/").text
    assert NOTICE not in team.browser("reviewer").get("/p/support/").text

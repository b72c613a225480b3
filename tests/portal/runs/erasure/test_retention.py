from datetime import timedelta

import pytest
from django.db.models import F, QuerySet

from portal.core.models import AuditEntry, Receipt
from portal.runs import ingest
from portal.runs.erasure import retention
from portal.runs.erasure.retention import expire_batch
from portal.runs.erasure.tasks import expire, resume_erasing
from portal.runs.models import Retention, SearchEntry, StoredFragment, StoredRun
from replayproof.common.refusals import Refusal
from tests.portal.runs.erasure.planted_data import CONVERSATION, record_turn
from tests.portal.traces.spans import run_id, span
from tests.support.requests import exact, rule
from tests.support.team import refusal, work

pytestmark = pytest.mark.django_db


def age(team, days):
    for model, column in ((StoredRun, "grew_at"), (Receipt, "created_at"), (AuditEntry, "at")):
        QuerySet.update(model.of(team.project), **{column: F(column) - timedelta(days=days)})


def catch_up(team):
    while team.api.read("/retention")["status"] == "due":
        expire(team.project.pk)


def test_old_runs_are_deleted_unless_a_score_needs_them_as_tombstones(team, outsiders):
    for trace, session in ((1, None), (2, None), (3, "chat-0001"), (4, "chat-0001")):
        record_turn(team, trace, "old", session)
    record_turn(outsiders, 1, "old")
    team.do("create_evaluator", **rule(value="Done"))
    team.do("evaluate_subject", evaluator=exact(), subject_ref=run_id(2))
    team.do("evaluate_subject", evaluator=exact(), subject_kind=CONVERSATION, subject_ref="chat-0001")
    work()
    age(team, 31), age(outsiders, 31)
    record_turn(team, 5, "new")

    effects = team.api.preview("/retention", {"days": 30}, method="PUT")["details"]["effects"]
    assert "That deletes 4 stored runs now." in effects
    assert team.api.write("/retention", {"days": 30}, method="PUT")["status"] == "due"
    catch_up(team)

    assert team.api.read("/retention")["caught_up_at"]
    rows = StoredRun.of(team.project).order_by("run_id")
    assert [(int(row.run_id), bool(row.erased_at)) for row in rows] == [(2, 1), (3, 1), (4, 1), (5, 0)]
    assert (StoredFragment.objects.count(), SearchEntry.objects.count()) == (2, 1)
    assert outsiders.api.read(f"/runs/{run_id(1)}")["input"] == "Refund old"
    assert refusal(team.api.get(f"/runs/{run_id(1)}")) == (404, "not_found")
    assert "retention period" in team.api.get(f"/runs/{run_id(2)}").json()["error"]["message"]
    results = team.api.read("/evaluation/results")["results"]
    assert [(each["numeric_value"], each["stale"]) for each in results] == [(1, False)] * 2
    operations = list(AuditEntry.of(team.project).values_list("operation", flat=True))
    assert (operations.count("ingest_traces"), operations.count("create_evaluator")) == (1, 1)
    assert not Receipt.of(team.project).filter(operation="evaluate_subject").exists()


def test_a_pass_is_due_until_its_last_batch_and_turning_retention_off_stops_it(team, monkeypatch):
    monkeypatch.setattr(retention, "RUNS_A_BATCH", 2)
    for trace in range(1, 6):
        record_turn(team, trace, "old")
    age(team, 2)
    assert not expire_batch(team.project)
    team.do("set_retention", days=1)
    assert expire_batch(team.project)
    assert team.api.read("/retention") == {
        "days": 1,
        "erase_notes": False,
        "status": "due",
        "caught_up_at": None,
    }
    team.do("set_retention", days=0)
    assert not expire_batch(team.project)
    assert (StoredRun.of(team.project).count(), team.api.read("/retention")["status"]) == (3, "off")


def test_an_idle_sweep_is_two_reads_and_wakes_nobody(
    team, django_assert_num_queries, django_capture_on_commit_callbacks
):
    team.do("set_retention", days=30)
    catch_up(team)
    with django_assert_num_queries(2), django_capture_on_commit_callbacks() as woken:
        resume_erasing()
    assert not woken
    Retention.of(team.project).update(due_at=F("due_at") - timedelta(hours=1))
    with django_capture_on_commit_callbacks() as woken:
        resume_erasing()
    assert len(woken) == 1


def test_a_late_span_whose_run_expires_under_it_is_not_acknowledged(team, monkeypatch):
    record_turn(team, 1, "old")
    age(team, 2)
    team.do("set_retention", days=1)
    insert = ingest.insert_rows

    def expire_meanwhile(*given, **options):
        insert(*given, **options)
        expire_batch(team.project)

    monkeypatch.setattr(ingest, "insert_rows", expire_meanwhile)
    with pytest.raises(Refusal, match="Send them again"):
        team.record(span(9, trace=1))

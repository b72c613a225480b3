import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.models import OrmQ
from django_q.tasks import async_task

from evals.backfills import operations, tasks
from evals.models import BackfillBatch, Result
from evals.scoring.kinds import SubjectKind
from portal.core.background import run_sweeps
from tests.portal.traces.spans import run_id, span, turn
from tests.support.pages import words
from tests.support.requests import exact, rule
from tests.support.team import work

ROUTE = "/evaluation/backfills"


@pytest.fixture(autouse=True)
def three_runs(team):
    team.record(*turn(1, session="s"), *turn(2, answer="No.", session="s"), span(1, trace=3))
    team.do("create_evaluator", **rule())
    work()


def start(team, **more):
    """Gives a function that reads the named fields of the backfill."""
    route = f"{ROUTE}/{team.api.write(ROUTE, {'evaluator': exact(), **more})['backfill_id']}"
    return lambda *fields: tuple(map(team.api.read(route).get, fields))


def crash(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(tasks, "score_in_background", lambda *arguments: 1 / 0)
        tasks.score_batches(0)


def expire_leases():
    BackfillBatch.objects.update(leased_until=timezone.now())


def test_every_subject_is_accounted_for_and_a_repeat_reuses(team):
    for reused in (0, 2):
        read = start(team)
        assert read("status", "total", "scored", "finished_at") == ("running", 3, 0, None)
        work()
        assert read("status", "scored", "reused", "unmeasurable", "refused") == ("done", 2, reused, 1, 0)
    assert Result.of(team.project).count() == 2


@pytest.mark.parametrize(
    "more, total",
    [
        ({"filter": {"session_id": "s"}}, 2),
        ({"filter": {"run_ids": [run_id(3), "unknown"]}}, 1),
        ({"filter": {"q": "no"}, "subject_kind": "SUBJECT_KIND_CONVERSATION"}, 1),
        ({"filter": {"from": "2030-01-01T00:00:00Z"}}, 0),
    ],
)
def test_a_filter_narrows_it(team, more, total):
    read = start(team, **more)
    work()
    assert read("status", "total", "filter") == ("done", total, more["filter"])
    assert sum(read("scored", "unmeasurable")) == total


def test_run_ids_match_in_either_case(team):
    team.record(*turn(0xABC))
    assert start(team, filter={"run_ids": [run_id(0xABC).upper()]})("total") == (1,)


def test_a_dead_workers_batch_comes_back_when_its_lease_ends(team, monkeypatch):
    monkeypatch.setitem(operations.SUBJECTS_A_BATCH, SubjectKind.RUN, 2)
    read = start(team)
    crash(monkeypatch)
    tasks.score_batches(0)
    assert read("status", "scored") == ("running", 1)
    expire_leases()
    tasks.score_batches(0)
    assert read("status", "scored") == ("done", 2)


def test_a_batch_that_always_fails_is_given_up_with_a_reason(team, monkeypatch):
    read = start(team)
    for _ in range(tasks.BATCH_LEASES.most_claims):
        crash(monkeypatch)
        expire_leases()
    work()
    assert read("status", "scored", "refused") == ("done", 0, 3)
    assert "backfill again" in read("refusal")[0]


def test_a_conversation_that_was_renamed_meanwhile_is_refused(team):
    read = start(team, subject_kind="SUBJECT_KIND_CONVERSATION")
    team.record(span(2, {"session.id": "s"}, trace=3, parent=1))
    work()
    assert read("total", "scored", "refused") == (2, 1, 1)


def test_sweeps_wake_a_worker_once_for_waiting_work(team, django_capture_on_commit_callbacks):
    start(team)
    with django_capture_on_commit_callbacks(execute=True):
        run_sweeps()
        run_sweeps()
    assert sorted(task.args() for task in OrmQ.objects.all()) == [
        ("evals.backfills.tasks.score_batches", 0),
        ("portal.runs.tallies.tasks.tally_changes",),
    ]


RELEASED_WAKE_UPS = [
    ("annotations.tasks.fill_standing_queue", 1),
    ("evals.experiments.costing.cost_bindings",),
    ("evals.tasks.backfills.score_batches", 0),
    ("evals.tasks.backfills.judge_batches", 0),
    ("evals.tasks.sampling.tick", 1),
    ("evals.tasks.sampling.run_jobs", 0),
    ("portal.runs.tallies.keeping.tally_changes",),
    ("portal.runs.tasks.index_runs",),
    ("replays.tasks.replays.run_replays", 0),
]


def test_work_that_the_first_release_queued_still_runs(team, django_capture_on_commit_callbacks):
    read = start(team)
    for arguments in RELEASED_WAKE_UPS:
        async_task("portal.core.background.run_woken", *arguments)
    while task := OrmQ.objects.order_by("pk").first():
        with django_capture_on_commit_callbacks(execute=True):
            import_string(task.func())(*task.args())
        task.delete()
    assert read("status", "scored") == ("done", 2)


def test_queries_do_not_grow_with_the_batch(team):
    def queries():
        team.do("create_backfill", evaluator=exact())
        with CaptureQueriesContext(connection) as captured:
            tasks.score_batches(0)
        return len(captured)

    few = queries()
    team.record(*(each for trace in range(10, 50) for each in turn(trace)))
    work()
    assert queries() == few


@pytest.mark.parametrize(
    ("stored", "code", "shown"),
    [
        (
            "paid_count_exhausted: Used up: raise it.",
            "paid_count_exhausted",
            "Used up: raise it. Open Budgets",
        ),
        ("The backfill was cancelled.", None, "The backfill was cancelled."),
        ("Two words: no code.", None, "Two words: no code."),
    ],
)
def test_a_refusal_that_an_earlier_release_stored_is_shown_with_its_remedy(team, stored, code, shown):
    team.record(*turn(1))
    team.do("create_evaluator", **rule("old"))
    started = team.do("create_backfill", evaluator=exact("old")).backfill_id
    BackfillBatch.objects.update(finished_at=timezone.now(), refused=1, refusal=stored)
    view = team.api.read(f"/evaluation/backfills/{started}")
    assert (view["refusal"], view["refusal_code"]) == (stored, code)
    assert f"1 was refused. {shown}" in words(team.browser().get(f"/p/support/backfills/{started}/"))

"""Stored sums against a direct count of the rows, whatever happened and however far the workers have got."""

import random
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta
from importlib import import_module

import pytest
from django.db import connection, transaction

from evals.models import EvaluatorVersion, Replacement, Result, Unmeasurable
from evals.results.blind_review import TOTALS, blinding, visible
from evals.results.freshness import CURRENT, CURRENT_UNMEASURABLE, STALE
from evals.results.metrics import figures_for, metrics
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Channel, person_actor
from portal.core.background import SWEEPS
from portal.core.models import Membership
from portal.runs.erasure.tombstones import clear_copies, lock_batch, make_tombstones
from portal.runs.filters import first_of_each_conversation
from portal.runs.models import StoredRun, TalliedConversation, TallyBucket, TallyNote, Tombstone
from portal.runs.tallies import tasks
from portal.runs.tallies.queries import period_ending, read_figures, read_run_figures
from portal.runs.tallies.shares import DISLIKED, ERASED, EXPIRED, FAILED, KEPT, RUNS, SPANS
from portal.stats.intervals import clustered_mean
from replayproof.common.refusals import Refusal
from tests.portal.traces.spans import START, agent, feedback, run_id, span, turn
from tests.support.requests import exact, rubric, rule
from tests.support.team import work

HOUR = 3_600_000
PERIODS = [
    period_ending(START + timedelta(hours=hours), days)
    for hours, days in ((3, 1), (27, 1), (50, 7), (2200, 90))
]


def tally_all():
    while TallyNote.across_projects.exists():
        tasks.tally_changes()


def counted_runs(project):
    asked = [each.run_id for each in Tombstone.objects.all() if each.erasure_id]
    return StoredRun.production(project).exclude(pk__in=asked)


def check_runs(project, period):
    figures, runs = read_run_figures(project, period), counted_runs(project)
    kept = [run.span_count for run in runs if not run.erased_at]
    assert (figures.count_ever(KEPT), figures.count_ever(SPANS)) == (len(kept), sum(kept))
    inside = list(runs.filter(**period.lookups))
    conversations = figures.whole[RUNS].conversations if inside else 0
    assert conversations == len({run.conversation_id for run in inside})
    assert figures.count(EXPIRED) == sum(bool(run.erased_at) for run in inside)
    assert figures.count(ERASED) == StoredRun.production(project).filter(**period.lookups).count() - len(
        inside
    )
    assert figures.count(DISLIKED) == sum(run.sentiment == "negative" for run in inside)
    for bucket in period.buckets:
        there = [run for run in inside if bucket <= run.occurred_at < bucket + period.step]
        assert figures.count(RUNS, bucket) == len(there)
        assert figures.count(FAILED, bucket) == sum(run.failed for run in there)


def check_estimate(tally, results):
    clusters = defaultdict(list)
    for result in results:
        clusters[result.run.conversation_id].append(result.numeric_value)
    direct = clustered_mean([(sum(scores), len(scores)) for scores in clusters.values()])
    assert tally.passed == sum(result.numeric_value == 1 for result in results)
    if direct is None:
        assert tally.estimate is None
    else:
        summed = tally.estimate
        assert (summed.count, summed.clusters) == (direct.count, direct.clusters)
        assert (summed.mean, *summed.interval) == pytest.approx((direct.mean, *direct.interval))


def check_scores(actor, period, seen):
    runs = counted_runs(actor.project)
    subjects = {SubjectKind.RUN: runs, SubjectKind.CONVERSATION: first_of_each_conversation(runs)}
    counted = (Result, CURRENT), (Unmeasurable, CURRENT_UNMEASURABLE)
    tried = [model.of(actor.project).filter(current, **period.lookups) for model, current in counted]
    found = metrics(list(EvaluatorVersion.of(actor.project)), figures_for(actor, period))
    assert {each.subject_kind for rows in tried for each in rows} <= {each.subject_kind for each in found}
    for metric in found:
        results, misses = (rows.filter(subject_kind=metric.subject_kind) for rows in tried)
        stored = results.count()
        if metric.subject_kind == SubjectKind.RUN:
            results = results.filter(run__in=runs)
        else:
            results = results.filter(run__conversation_id__in=runs.values("conversation_id"))
        assert metric.erased == stored - results.count()
        seen.update(erased=metric.erased)
        hidden = blinding.hidden_from(actor, TOTALS)
        shown = list(visible(results, hidden).annotate(stale=STALE).select_related("run"))
        assert (
            metric.subjects
            == subjects[metric.subject_kind].filter(time_recorded=True, **period.lookups).count()
        )
        assert metric.unmeasurable == visible(misses, hidden).count()
        assert metric.hidden == results.count() + misses.count() - len(shown) - metric.unmeasurable
        assert metric.stale == sum(result.stale for result in shown)
        check_estimate(metric.whole, shown)
        for bucket in period.buckets:
            there = [each for each in shown if bucket <= each.occurred_at < bucket + period.step]
            check_estimate(metric.by_bucket[bucket], there)
        seen.update(hidden=metric.hidden, stale=metric.stale, missed=metric.unmeasurable, scored=len(shown))


def delete_run(row):
    """With its scores, past the guard on evidence."""
    with connection.cursor() as cursor:
        cursor.execute(
            "DELETE FROM evals_replacement WHERE by_id IN (SELECT id FROM evals_result WHERE run_id = %s)",
            [row.pk],
        )
        for model in (Replacement, Result, Unmeasurable):
            cursor.execute(f"DELETE FROM {model._meta.db_table} WHERE run_id = %s", [row.pk])
    row.delete()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_figures_equal_a_direct_count(team, monkeypatch, seed):
    rng, seen, traces = random.Random(seed), Counter(), iter(range(1, 1000))
    monkeypatch.setattr(tasks, "NOTES_A_STEP", 7)
    words = [{"field": "run.output", "op": "contains", "value": word} for word in ("Yes", "now", "please")]
    thirds = str({"aggregation": "mean", "assertions": words}).replace("'", '"')
    team.do("create_evaluator", **rule() | {"config_json": thirds})
    team.do("create_rubric", **rubric())
    queue = team.do("create_review_queue", name="Blind", rubric={"rubric_id": "quality", "version": 1})
    membership = Membership.of(team.project).get(user=team.people["reviewer"])
    reviewer = person_actor(membership, Channel.PORTAL, "http://testserver")
    queued = set()

    def when():
        return rng.choice([0, 1, 2, 3, 4, 5, 23, 24, 26, 30, 49, 72, 2100]) * HOUR + rng.randrange(HOUR)

    def some_run():
        return rng.choice(list(StoredRun.of(team.project).order_by("run_id")))

    def new_turn():
        answer = rng.choice(["Yes, now please.", "Yes, now.", "Yes.", "No."])
        team.record(*turn(next(traces), answer=answer, session=rng.choice("abcd"), at=when()))

    def turns_that_arrive_backwards():
        first, second, at = next(traces), next(traces), when()
        team.record(*turn(second, "And then?", history=[(f"Ask {first}", "Yes.")], at=at + 2 * HOUR))
        tally_all()
        team.record(*turn(first, f"Ask {first}", "Yes.", at=at))

    def run_with_no_root():
        team.record(span(2, trace=next(traces), parent=1, at=when()))

    def late_root():
        if row := StoredRun.of(team.project).filter(has_root=False).order_by("run_id").first():
            trace, session = int(row.run_id, 16), rng.choice("abcd")
            team.record(agent(1, "Late?", "Yes.", session=session, trace=trace, at=when(), error="Broke"))

    def late_span():
        trace, number = int(some_run().run_id, 16), 1000 + next(traces)
        team.record(feedback(number, label="thumbs_down", score=0, trace=trace, parent=1, at=when()))
        team.record(span(number + 1000, trace=int(some_run().run_id, 16), parent=1, at=when()))

    def score():
        for kind in SubjectKind:
            team.do("create_backfill", evaluator=exact(), subject_kind=kind, rescore=rng.random() < 0.5)
        work()

    def hide():
        queued.add(hidden := some_run().run_id)
        team.do("fill_review_queue", queue_id=queue.queue_id, filter={"run_ids": [hidden]})

    def delete():
        if (row := some_run()).run_id not in queued:
            delete_run(row)

    def erase():
        with suppress(Refusal):
            team.do("erase_run", run_id=some_run().run_id, reason="Asked")

    def expire():
        with transaction.atomic():
            batch = lock_batch(team.project, None, StoredRun.of(team.project).filter(pk=some_run().pk))
            clear_copies(batch)
            make_tombstones(batch)

    for _ in range(8):
        new_turn()
    steps = [
        new_turn,
        turns_that_arrive_backwards,
        run_with_no_root,
        late_root,
        late_span,
        score,
        hide,
        delete,
        erase,
        expire,
    ] * 3
    rng.shuffle(steps)
    for step in [run_with_no_root, score, *steps]:
        step()
        rng.choice([tally_all, tasks.tally_oldest, lambda: None])()
        check_runs(team.project, period := rng.choice(PERIODS))
        check_scores(rng.choice([team.operator, reviewer]), period, seen)
    tally_all()
    for period in [*PERIODS, period_ending(START + timedelta(days=100), 120)]:
        check_runs(team.project, period)
        check_scores(reviewer, period, seen)
    assert all(seen[what] for what in ("hidden", "stale", "missed", "scored", "erased")), seen


def test_each_watched_table_still_has_its_triggers(db):
    """On SQLite, a migration that rebuilds a table drops them. See portal/runs/tallies/triggers.py."""
    sqlite = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
    with connection.cursor() as cursor:
        cursor.execute(sqlite if connection.vendor == "sqlite" else "SELECT tgname FROM pg_trigger")
        present = {name for (name,) in cursor.fetchall()}
    tables = [model._meta.db_table for model in (StoredRun, Result, Replacement, Unmeasurable)]
    assert {f"{table}_tally_{event}" for table in tables for event in ("add", "change", "remove")} <= present


def test_runs_stored_before_there_were_tallies_are_counted(team):
    team.record(*turn(1, session="a"), *turn(2, session="a", at=HOUR), *turn(3))
    TallyNote.across_projects.all().delete()
    with connection.cursor() as cursor:
        cursor.execute(import_module("portal.runs.migrations.0007_tally_triggers").NOTE_ALL)
    check_runs(team.project, PERIODS[0])
    assert tasks.resume_tallying in SWEEPS
    tally_all()
    assert read_figures(team.project, PERIODS[0]).count(RUNS) == 3


def test_a_deleted_conversation_leaves_nothing_behind(team, outsiders):
    for each in (team, outsiders):
        each.record(*turn(1, session="a person's name"))
    tally_all()
    delete_run(StoredRun.of(team.project).get(run_id=run_id(1)))
    tally_all()
    assert not TalliedConversation.of(team.project).exists()
    assert set(TallyBucket.of(team.project).values_list("sums_json", flat=True)) == {"{}"}
    assert read_figures(outsiders.project, PERIODS[0]).count(RUNS) == 1


def test_a_worker_that_was_overtaken_stores_nothing(team, monkeypatch):
    team.record(*turn(1))
    count_shares = tasks.count_shares

    def overtaken(*arguments):
        monkeypatch.setattr(tasks, "count_shares", count_shares)
        tasks.tally_oldest()
        return count_shares(*arguments)

    monkeypatch.setattr(tasks, "count_shares", overtaken)
    tasks.tally_oldest()
    assert read_figures(team.project, PERIODS[0]).count(RUNS) == 1


def test_notes_of_a_project_that_is_gone_hold_up_no_others(team, monkeypatch):
    monkeypatch.setattr(tasks, "NOTES_A_STEP", 2)
    TallyNote.across_projects.bulk_create(TallyNote(project_id=10**6, run_pk=run) for run in range(3))
    team.record(*turn(1))
    for _ in range(TallyNote.across_projects.count()):
        tasks.tally_oldest()
    assert not TallyNote.across_projects.exists()
    assert TalliedConversation.of(team.project).count() == 1

import json
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from evals.results import views as result_views
from evals.scoring.kinds import SubjectKind
from portal.runs import queries, search, views
from tests.portal.runs.test_tallies import HOUR, tally_all
from tests.portal.traces.spans import run_id, turn
from tests.support.pages import words
from tests.support.postgres import ON_POSTGRESQL
from tests.support.requests import exact, rubric, rule
from tests.support.team import work

PAGES = [
    "",
    "runs/",
    "runs/?q=parcel",
    "conversations/",
    "conversations/?q=parcel",
    f"runs/{run_id(1)}/",
    "results/",
    "evaluators/says_yes/",
    "results/?evaluator_id=says_yes&version=1&score=passed",
    f"results/?subject_ref={run_id(1)}",
]


def add_scored_runs(team, numbers):
    for number in numbers:
        team.record(*turn(number, "Where is my parcel?", session=f"s{number // 2}", at=number * HOUR))
    for kind in SubjectKind:
        team.do("create_backfill", evaluator=exact(), subject_kind=kind)
    work()


@pytest.mark.parametrize("tallied", [False, True])
def test_queries_do_not_grow_with_runs_or_results(team, tallied):
    team.do("create_evaluator", **rule())
    browser, counts = team.browser(), []
    for numbers in (range(1, 3), range(3, 15)):
        add_scored_runs(team, numbers)
        if tallied:
            tally_all()
        counts.append({})
        for page in PAGES:
            with CaptureQueriesContext(connection) as made:
                assert browser.get(f"/p/support/{page}").status_code == 200
            counts[-1][page] = len(made)
    assert counts[0] == counts[1]


def test_the_next_review_item_takes_no_more_queries_in_a_longer_queue(team):
    team.do("create_evaluator", **rule())
    team.do("create_rubric", **rubric())
    browser, counts = team.browser("reviewer"), []
    for numbers in (range(1, 8), range(8, 24)):
        add_scored_runs(team, numbers)
        asked = {"rubric": {"rubric_id": "quality", "version": 1}, "fill": {}}
        queue = team.do("create_review_queue", name=f"From {numbers.start}", **asked)
        desk = f"/p/support/queues/{queue.queue_id}/review/"
        held = browser.post(desk, {"step": json.dumps({"action": "fetch"})}).json()["held"]
        label = {"item_id": held[0], "answers": {"says_yes": "pass"}}
        step = {"action": "submit", "arguments": label, "have": held}
        with CaptureQueriesContext(connection) as made:
            assert len(browser.post(desk, {"step": json.dumps(step)}).json()["items"]) == 1
        counts.append(len(made))
    assert counts[1] <= counts[0]


def test_a_tallied_overview_reads_no_results(team):
    team.do("create_evaluator", **rule())
    add_scored_runs(team, range(1, 4))
    tally_all()
    browser = team.browser()
    with CaptureQueriesContext(connection) as made:
        assert "3 of 3 runs passed" in words(browser.get("/p/support/"))
    # The first steps ask only whether there is one.
    reads = [query["sql"] for query in made if "evals_result" in query["sql"]]
    assert [sql for sql in reads if not (sql.startswith('SELECT 1 AS "a"') and sql.endswith("LIMIT 1"))] == []


def test_a_large_projects_count_comes_from_the_sums_and_is_current(team, monkeypatch):
    monkeypatch.setattr(queries, "LEAST_TO_READ_FROM_SUMS", 1)
    team.record(*turn(1), *turn(2, session="a"))
    tally_all()
    team.record(*turn(3, session="a"))
    assert team.api.read("/run-counts") == {"runs": 3, "spans": 6}
    assert team.api.read("/run-counts", session_id="a") == {"runs": 2, "spans": 4}


def test_a_long_list_says_that_it_stopped_counting(team, monkeypatch):
    team.do("create_evaluator", **rule())
    add_scored_runs(team, range(1, 4))
    monkeypatch.setattr(result_views, "MOST_COUNTED", 4)
    monkeypatch.setattr(views, "MOST_MATCHES_COUNTED", 2)
    browser = team.browser()
    assert "Over 4 found" in words(browser.get("/p/support/results/"))
    assert "Over 2 runs" in words(browser.get("/p/support/runs/?q=parcel"))
    assert "3 runs" in words(browser.get("/p/support/runs/"))


def test_common_words_match_the_same_runs_without_the_index(team, outsiders, monkeypatch):
    questions = ["A parcel to Zürich", "Parcels, or a car", "the carton", "荷物はどこ", "ca 📦", "scar"]
    for each in (team, outsiders):
        each.record(*(span for number, text in enumerate(questions, 1) for span in turn(number, text)))
    work()
    texts = ["parcel", "car", "ca", "a", "parcel car", "zÜr", "荷物", "物", "📦", "arcel", "yes", "nothing"]

    def found():
        runs = {q: [run["run_id"] for run in team.api.read("/runs", q=q)["runs"]] for q in texts}
        return runs, {q: team.api.read("/conversations", q=q)["conversations"] for q in texts}

    indexed = found()
    assert [len(indexed[0][q]) for q in ("parcel", "car", "ca", "arcel", "yes")] == [2, 2, 1, 0, 6]
    monkeypatch.setattr(search, "LEAST_TO_SAMPLE", 0)
    monkeypatch.setattr(search, "COMMON", 0)
    with CaptureQueriesContext(connection) as made:
        assert found() == indexed
    assert not [query for query in made if "MATCH" in query["sql"] or "tsquery" in query["sql"]]


if not ON_POSTGRESQL:

    def test_sqlite_finds_a_pages_rows_without_walking_the_project(team):
        """Its plans come from fixed statistics, so a few rows show what many would do."""
        team.do("create_evaluator", **rule())
        add_scored_runs(team, range(1, 9))
        browser, walks = team.browser(), set()
        for page in (
            "runs/?q=parcel",
            "conversations/?q=parcel",
            f"runs/{run_id(2)}/",
            "evaluators/says_yes/",
        ):
            with CaptureQueriesContext(connection) as made:
                assert browser.get(f"/p/support/{page}").status_code == 200
            for sql in [query["sql"] for query in made if query["sql"].startswith("SELECT")]:
                # The other walks stop after the newest few runs.
                if re.search("evals_result|evals_unmeasurable| MATCH ", sql):
                    with connection.cursor() as cursor:
                        steps = [step for *_, step in cursor.execute(f"EXPLAIN QUERY PLAN {sql}")]
                    walks.update(step for step in steps if re.search(r"\(project_id=\?\)|SCAN evals_", step))
        assert not walks

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from portal.stats.intervals import wilson
from tests.portal.traces.spans import span, turn
from tests.support.pages import link, words
from tests.support.requests import add_rows, exact, rule
from tests.support.team import work

DAY = 86_400_000


def score_all(team, version=1):
    team.do("create_backfill", evaluator=exact(version=version))
    work()


def test_a_metric_counts_what_it_left_out_and_each_count_opens_its_runs(team):
    for number, answer in enumerate(["Yes.", "Yes.", "Yes.", "No."], 1):
        team.record(*turn(number, f"Question {number}", answer, at=number * DAY))
    team.record(span(1, trace=5, at=DAY))
    team.do("create_evaluator", **rule())
    score_all(team)
    team.record(*turn(6, "Too late", at=DAY))
    browser = team.browser("viewer")
    overview = browser.get("/p/support/")
    low, high = wilson(3, 4)
    assert f"75% 95% interval {low:.1%} to {high:.1%}" in words(overview)
    assert [point["y"] for point in overview.context["cards"][0]["points"]] == [0, 0, 0, 100]
    behind = {
        text: words(browser.get(link(overview, text)))
        for text in ("3 of 4", "1 failed", "1 with no", "1 not")
    }
    assert "3 found" in behind["3 of 4"]
    assert "1 found" in behind["1 failed"] and "Question 4" in behind["1 failed"]
    assert "1 found" in behind["1 with no"] and "did not record run.output" in behind["1 with no"]
    assert "1 run," in behind["1 not"] and "Too late" in behind["1 not"]


def test_runs_of_one_conversation_do_not_narrow_the_interval(team):
    for number in range(1, 21):
        team.record(*turn(number, session=f"s{number % 2}", at=number))
    team.do("create_evaluator", **rule())
    score_all(team)
    assert f"100% 95% interval {wilson(2, 2).low:.1%} to 100%" in words(team.browser().get("/p/support/"))


def test_versions_are_never_mixed_and_an_unused_one_shows_no_rate(team):
    team.record(*turn(1))
    team.do("create_evaluator", **rule())
    assert "version 1 Not scored" in words(team.browser().get("/p/support/"))
    score_all(team)
    team.do("create_evaluator", **rule(value="No"))
    assert "version 1 100%" in words(team.browser().get("/p/support/"))
    score_all(team, 2)
    assert "version 2 0%" in words(team.browser().get("/p/support/"))


def test_the_period_ends_with_the_latest_run_and_steps_back(team):
    team.record(*turn(1), *turn(2, at=40 * DAY), *turn(3, at=36_500 * DAY))
    browser = team.browser()
    latest = browser.get("/p/support/")
    assert "12 Jan 2026 to 10 Feb 2026" in words(latest) and "Runs 1 " in words(latest)
    earlier = browser.get("/p/support/" + link(latest, "Earlier"))
    assert "13 Dec 2025 to 11 Jan 2026" in words(earlier) and "Runs 1 " in words(earlier)
    assert words(browser.get("/p/support/" + link(earlier, "Later"))) == words(latest)


@pytest.mark.slow
def test_queries_do_not_grow_with_rows(team):
    lists = "runs/", "conversations/", "evaluators/", "results/", "backfills/", "jobs/"
    browser, counts = team.browser(), []

    def count_queries(page):
        with CaptureQueriesContext(connection) as queries:
            assert browser.get(f"/p/support/{page}").status_code == 200
        return len(queries)

    for numbers in (range(1, 2), range(2, 8)):
        for number in numbers:
            add_rows(team, number)
        counts.append(
            {page: count_queries(page) for page in ("", *lists, "settings/budgets/", "settings/calls/")}
        )
    assert counts[0] == counts[1]

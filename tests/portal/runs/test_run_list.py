from evals.models import Result
from tests.portal.traces.spans import run_id, turn
from tests.support.pages import confirmed, link, words
from tests.support.requests import rule
from tests.support.team import work

RUNS = "/p/support/runs/"


def listed(answer):
    return [row.run_id for row, _, _ in answer.context["rows"]]


def test_filters_in_the_address_select_the_help_desk_s_known_failures(team):
    team.record_file()
    team.do("add_starter_evaluators")
    work()
    browser = team.browser("viewer")
    invented = browser.get(
        RUNS, {"scored_by": "grounded_arguments@1", "score": "failed", "status": "", "q": " "}
    )
    assert listed(invented) == ["fbe589f7ac8fe12e8676ba49a8486858"]
    assert "Failed: No invented ids, amounts or dates" in words(invented)
    assert len(listed(browser.get(RUNS, {"feedback": "negative"}))) == 1
    assert listed(browser.get(RUNS, {"from": "2026-11-03T09:10", "to": "2026-11-03T09:11"})) == listed(
        invented
    )


def test_search_finds_chinese_and_says_what_it_does_not_cover_yet(team):
    team.record(*turn(1, "我的打印机坏了"), *turn(2, "Printer"))
    assert "does not cover 2 new runs" in words(team.browser().get(RUNS, {"q": "打印"}))
    work()
    assert listed(team.browser().get(RUNS, {"q": "打印"})) == [run_id(1)]


def test_a_bad_filter_is_shown_at_its_field(team):
    team.record(*turn(1))
    answer = team.browser().get(RUNS, {"from": "2026-02-01", "to": "2026-01-01", "q": "kept"})
    assert "From (UTC) It is later than “Before (UTC)”" in words(answer, 400)
    assert 'value="kept"' in answer.text


def test_the_next_page_keeps_the_filter(team):
    team.record(*(each for number in range(1, 61) for each in turn(number, user="u" if number > 5 else "x")))
    first = team.browser().get(RUNS, {"user_id": "u"})
    second = team.browser().get(RUNS + link(first, "Older"))
    assert sorted(listed(first) + listed(second)) == [run_id(number) for number in range(6, 61)]


def test_scoring_takes_the_ticked_runs_or_else_all_that_match(team):
    team.record(*turn(1, user="a"), *turn(2, user="a"), *turn(3, user="b"))
    team.do("create_evaluator", **rule())
    for query, scored in ((f"user_id=a&run_ids={run_id(1)}", [1]), ("user_id=a", [1, 2])):
        started = confirmed(team.browser(), f"/p/support/backfills/new/?{query}", {"evaluator": "says_yes@1"})
        assert 'hx-trigger="every 1s"' in team.browser().get(started["Location"]).text
        work()
        assert "hx-trigger" not in team.browser().get(started["Location"]).text
        assert {each.subject_ref for each in Result.of(team.project)} == set(map(run_id, scored))

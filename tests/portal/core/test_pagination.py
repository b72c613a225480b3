import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.portal.traces.spans import run_id, turn
from tests.support.requests import LISTS, add_rows, call, examples
from tests.support.team import refusal


def rows_of(page):
    if "content" in page:
        return page["content"].splitlines()
    (rows,) = [value for value in page.values() if isinstance(value, list)]
    return rows


@pytest.mark.slow
def test_pages_add_up_to_the_whole_list_at_a_fixed_number_of_queries(team, subtests):
    requests, api = examples(team), team.session()
    requests["export_annotations"]["format"] = "jsonl"
    add_rows(team, 2)
    add_rows(team, 3)
    for name in LISTS:
        with subtests.test(operation=name):
            check_list(api, name, requests[name])


def check_list(api, name, arguments):
    with CaptureQueriesContext(connection) as queries:
        whole = rows_of(call(api, name, arguments | {"limit": 200}).json())
    for_all = len(queries)

    paged, position = [], {}
    for _ in whole:
        with CaptureQueriesContext(connection) as queries:
            page = call(api, name, arguments | position | {"limit": 1}).json()
        assert len(queries) == for_all
        paged += rows_of(page)
        position = {"cursor": page["pagination"]["next_cursor"]}
    assert len(whole) >= 3
    assert (paged, position) == (whole, {"cursor": None})


def test_new_rows_do_not_shift_a_page(team):
    team.record(*turn(1, at=1), *turn(2, at=2))
    cursor = team.api.read("/runs", limit=1)["pagination"]["next_cursor"]
    team.record(*turn(3, at=3))
    assert [run["run_id"] for run in team.api.read("/runs", cursor=cursor)["runs"]] == [run_id(1)]


def test_a_cursor_serves_only_its_list_filters_and_project(team, outsiders):
    team.record(*turn(1), *turn(2))
    cursor = team.api.read("/runs", limit=1)["pagination"]["next_cursor"]
    for answer in (
        team.api.get("/runs", cursor=cursor, feedback="none"),
        team.api.get("/evaluation/results", cursor=cursor),
        team.api.get("/runs", cursor="中:文"),
        outsiders.api.get("/runs", cursor=cursor),
    ):
        assert refusal(answer) == (400, "cursor_invalid")

from urllib.parse import quote

import pytest

from portal.runs.models import StoredRun
from tests.portal.traces.spans import agent, feedback, run_id, run_of, span, tool, turn


@pytest.fixture
def found(team):
    team.record(
        *turn(1, session="s", user="ana"),
        tool(3, "reset_password", trace=1, parent=1),
        tool(4, "notify", trace=1, parent=1),
        feedback(5, label="thumbs_up", trace=1, parent=1),
        *turn(2, session="s", at=1000),
        tool(3, "reset", trace=2, parent=1, at=1001),
        feedback(5, label="thumbs_down", trace=2, parent=1, at=1002),
        agent(1, trace=3, at=2000, error="Broke"),
    )
    return lambda **query: [int(run["run_id"], 16) for run in team.api.read("/runs", **query)["runs"]]


def test_each_filter_selects_its_runs(team, found):
    for query, expected in [
        ({}, [3, 2, 1]),
        ({"status": "AGENT_RUN_STATUS_FAILED"}, [3]),
        ({"tool": "reset"}, [2]),
        ({"tool": "Reset"}, []),
        ({"tool": "%"}, []),
        ({"feedback": "positive"}, [1]),
        ({"feedback": "negative"}, [2]),
        ({"feedback": "any"}, [2, 1]),
        ({"feedback": "none"}, [3]),
        ({"session_id": "s"}, [2, 1]),
        ({"conversation_id": "s", "user_id": "ana"}, [1]),
        ({"from": "2026-01-01T01:00:01+01:00", "to": "2026-01-01T00:00:02Z"}, [2]),
    ]:
        assert found(**query) == expected, query
        assert team.api.read("/run-counts", **query)["runs"] == len(expected), query


def test_a_conversation_is_listed_whole_when_any_run_matches(team, found):
    (conversation,) = team.api.read("/conversations", feedback="negative")["conversations"]
    assert conversation["run_ids"] == [run_id(1), run_id(2)]
    assert [each["turns"] for each in team.api.read("/conversations")["conversations"]] == [1, 2]


def test_a_run_with_no_recorded_time_is_listed_by_its_arrival(team):
    timeless = span(1)
    timeless.start_time_unix_nano = timeless.end_time_unix_nano = 0
    team.record(timeless)
    runs = team.api.read("/runs", **{"from": "2000-01-01T00:00:00Z"})["runs"]
    assert [run["occurred_at"] for run in runs] == [None]


@pytest.mark.parametrize("session", ["a/b", "T1:C2/17.5?x#y", "会话 1"])
def test_a_conversation_is_read_by_any_session_id(team, session):
    team.record(*turn(1, session=session))
    assert team.api.read(f"/conversations/{quote(session, safe='')}")["session_id"] == session


def test_a_run_is_found_by_its_id_in_either_case(team):
    team.record(*turn(0xABC))
    assert team.api.read(f"/runs/{run_id(0xABC).upper()}")["run_id"] == run_id(0xABC)


@pytest.mark.parametrize("names", [None, [], [""], ["", "a", ""], ["a", "a"]])
def test_tool_names_survive_storage(names):
    run = run_of(span(1))
    run.tool_names = names
    assert StoredRun(**StoredRun.columns_for(run)).tool_names == names

import json

import pytest

from portal.runs import queries
from portal.runs.models import StoredRun
from portal.runs.storage import load_runs
from tests.portal.traces.expectations import HELPDESK_FILES, quirk_path
from tests.portal.traces.spans import run_id, span, turn


def pages(team, **query):
    found = [team.api.read("/trace-export", **query)]
    while cursor := found[-1]["pagination"]["next_cursor"]:
        found.append(team.api.read("/trace-export", **query, cursor=cursor))
    return [page["content"] for page in found]


def trace_ids(text):
    return [
        json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"]
        for line in text.splitlines()
    ]


def stored(team):
    rows = list(StoredRun.of(team.project).order_by("run_id"))
    return list(load_runs(rows))


@pytest.mark.parametrize(
    "path", [HELPDESK_FILES[0], quirk_path("nul-character.json")], ids=["help desk", "NUL"]
)
def test_an_export_reads_back_as_the_same_runs_and_adds_nothing_at_home(team, outsiders, tmp_path, path):
    team.record_file(path)
    (file := tmp_path / "traces.jsonl").write_text("".join(pages(team, limit=25)))
    outsiders.record_file(file)
    assert stored(outsiders) == stored(team) != []
    before = team.api.read("/runs", limit=200)
    team.record_file(file)
    assert team.api.read("/runs", limit=200) == before


def test_a_filter_takes_whole_conversations_with_their_late_spans(team):
    team.record(*turn(1, session="a", user="ann"), *turn(2, session="a", at=500), *turn(3, session="b"))
    team.record(span(9, trace=1, parent=1))
    assert trace_ids(*pages(team, user_id="ann")) == [run_id(2), run_id(1), run_id(1)]
    assert pages(team, user_id="nobody") == [""]


def test_an_erased_run_is_left_out(team):
    team.record(*turn(1, session="a", user="ann"), *turn(2, session="a", at=500))
    team.do("erase_run", run_id=run_id(2), reason="Asked")
    assert trace_ids(*pages(team)) == trace_ids(*pages(team, user_id="ann")) == [run_id(1)]


def test_large_runs_get_a_page_each(team, monkeypatch):
    team.record(*turn(1), *turn(2, at=500))
    monkeypatch.setattr(queries, "BYTES_A_PAGE", 1)
    assert list(map(trace_ids, pages(team))) == [[run_id(2)], [run_id(1)]]

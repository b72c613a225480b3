import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from portal.runs import ingest
from tests.portal.traces.spans import agent, model, run_id, span, tool, turn
from tests.support.stored import stored_runs
from tests.support.team import work


def test_queries_do_not_grow_with_the_number_of_runs(team):
    def queries_for(traces):
        with CaptureQueriesContext(connection) as queries:
            team.record(*(each for trace in traces for each in turn(trace)))
            team.record(*(tool(3, "late", trace=trace, parent=1) for trace in traces))
        return len(queries)

    # SQLite splits an insert of more runs than this into several.
    assert queries_for(range(1, 3)) == queries_for(range(100, 125))


def test_a_request_may_span_several_transactions(team, monkeypatch):
    monkeypatch.setattr(ingest, "RUNS_A_TRANSACTION", 2)
    assert team.record(*(span(1, trace=trace) for trace in range(1, 6))).added == 5


@pytest.mark.parametrize("limit, value", [("MOST_SPANS_A_RUN", 2), ("MOST_BYTES_A_RUN", 1000)])
def test_spans_past_a_runs_limit_are_rejected_and_the_rest_kept(team, monkeypatch, limit, value):
    monkeypatch.setattr(ingest, limit, value)
    spans = [span(number, {"text": "x" * 300}) for number in (1, 2, 3)]
    assert team.record(*spans).rejected == 3
    team.record(*spans[:2])
    outcome = team.record(*spans[1:], span(1, trace=2))
    assert (outcome.added, outcome.rejected) == (1, 1)
    assert outcome.reasons[0].startswith("A run holds at most")


@pytest.mark.parametrize("time", [0, 1, 2**64 - 1])
def test_extreme_values_are_stored_and_listed(team, time):
    odd = {"big": 2**63 - 1, "tiny": 1e-308, "nan": float("nan"), "nul\0": "a\0b", "raw": b"\xff"}
    root = agent(1, "a\0b", session="s\0" * 3000, user="u\0", name="n\0", attributes=odd)
    root.start_time_unix_nano, root.end_time_unix_nano = time, 2**64 - 1
    team.record(root, model(2, tokens=(2**63 - 1, -1), parent=1), tool(3, "t\0", parent=1))
    work()
    (run,) = team.api.read("/runs")["runs"]
    assert run.items() <= team.api.read(f"/runs/{run_id(1)}").items()
    assert list(stored_runs(team.project)[1]) == [run_id(1)]

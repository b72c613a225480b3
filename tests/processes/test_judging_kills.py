"""kill -9 of real workers at each point of a paid call."""

import os
import signal
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import uuid4

import pytest

from tests.portal.traces.spans import run_id
from tests.processes.judge_portal import connect, record, stalling, start_judging, write
from tests.processes.live_processes import cluster
from tests.support.judge_setup import judge, sampling
from tests.support.portal import eventually
from tests.support.provider import ScriptedProvider
from tests.support.requests import exact

TRACES = count(1)
STALLS = {"before": "UPDATE ON evals_paidattempt", "after": "INSERT ON evals_result"}
LONG_AGO = "'2000-01-01 00:00:00'"


@pytest.fixture(scope="module")
def judging(new_portal, migrated):
    portal = new_portal(migrated)
    with ScriptedProvider() as provider:
        try:
            start_judging(portal, provider)
            yield portal, provider
            portal.http.close()
        finally:
            provider.release()
            portal.stop()


def start_backfill(portal, name, trace):
    """Gives a check that is None until the work ends, and then `scored` or the reason."""
    record(portal, trace)
    wanted = {"evaluator": exact(name), "filter": {"run_ids": [run_id(trace)]}}
    started = write(portal, "POST", "backfills", wanted)["backfill_id"]

    def ending():
        view = portal.get(f"/evaluation/backfills/{started}")
        return view["status"] == "done" and ("scored" if view["scored"] else view["refusal"].split(":")[0])

    return ending


def start_sampling(portal, name, trace):
    rule = sampling(name, rule_id=str(uuid4()), lookback_hours=0)
    write(portal, "PUT", "sampling-rules", rule)
    record(portal, trace)
    now = datetime.now(UTC)
    window = {"from": (now - timedelta(days=1)).isoformat(), "to": (now + timedelta(days=1)).isoformat()}

    def ending():
        [job] = portal.get("/evaluation/jobs", rule_id=rule["rule_id"], **window)["jobs"]
        if job["status"] not in ("done", "failed"):
            return None
        write(portal, "PUT", "sampling-rules", rule | {"enabled": False})
        return job["retry_reason"] or "scored"

    return ending


@pytest.mark.parametrize("point", ["before", "during", "after"])
@pytest.mark.parametrize("start", [start_backfill, start_sampling])
def test_a_killed_worker_causes_no_second_call_or_result(judging, start, point):
    (portal, provider), trace = judging, next(TRACES)
    name, sent = f"judge{trace}", len(provider.requests)
    write(portal, "POST", "evaluators", judge(name))

    def states():
        return [each["state"] for each in portal.get("/evaluation/attempts", evaluator_id=name)["attempts"]]

    if point == "during":
        provider.hold()
    with stalling(portal, STALLS[point]) if point in STALLS else nullcontext(lambda: True) as stalled:
        ending = start(portal, name, trace)
        if point != "before":
            provider.wait_for(sent + 1, timeout=90)
        eventually(stalled)
        [group] = set(cluster(portal).values())
        os.killpg(group, signal.SIGKILL)
    provider.release()
    assert states() == ["held" if point == "before" else "sending"]
    with connect(portal) as database:
        database.execute(f"UPDATE evals_paidattempt SET expires_at = {LONG_AGO}")
        database.execute(f"UPDATE evals_backfillbatch SET leased_until = {LONG_AGO}")
        database.execute(f"UPDATE evals_job SET leased_until = {LONG_AGO} WHERE status = 'running'")
        # The wake-ups that died with the workers.
        database.execute("DELETE FROM cache")
    ended = eventually(ending)
    results = portal.get("/evaluation/results", evaluator_id=name)["results"]
    expected = (
        ("scored", ["answered", "released"], 1) if point == "before" else ("attempt_consumed", ["lost"], 0)
    )
    assert (ended, states(), len(results)) == expected
    assert len(provider.requests) == sent + 1

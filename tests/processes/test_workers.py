import os
import signal
import subprocess
import sys

import httpx

from benchmarks.faults.processes import cluster_children, cluster_parents, is_idle_worker
from tests.portal.traces.spans import request, turn
from tests.processes.live_processes import cluster, processes
from tests.support.portal import DIRECT, eventually

ASK_FOR_A_FOLDER = """
from replayproof.server.bootstrap import start_django
start_django()
from django_q.tasks import async_task
async_task("os.mkdir", "made-by-a-worker")
"""


def send_run(portal, trace):
    headers = {"X-API-Key": portal.key, "Content-Type": "application/x-protobuf"}
    body = request(*turn(trace, f"parcel{trace}")).SerializeToString()
    httpx.post(f"{portal.url}/v1/traces", content=body, headers=headers, **DIRECT).raise_for_status()


def wait_for_workers(portal, trace):
    """Only a worker can make a run searchable."""
    send_run(portal, trace)
    eventually(lambda: portal.get("/runs", q=f"parcel{trace}")["runs"])


def test_a_killed_cluster_is_replaced_and_leaves_no_orphan(served):
    wait_for_workers(served, 1)
    old = cluster(served)
    [leader] = set(old.values())
    os.kill(leader, signal.SIGKILL)
    served.wait_for("Starting them again")
    wait_for_workers(served, 2)
    assert not old.keys() & cluster(served).keys()


def test_a_cluster_that_loses_its_sentinel_is_replaced(served):
    wait_for_workers(served, 5)
    old = cluster(served)
    _, sentinel = cluster_parents(served.process.pid)
    os.kill(sentinel.pid, signal.SIGKILL)
    eventually(lambda: not old.keys() & cluster(served).keys())
    wait_for_workers(served, 6)


def test_the_others_work_on_when_the_idle_worker_is_killed(served):
    wait_for_workers(served, 7)
    groups = set(cluster(served).values())
    [idle] = eventually(lambda: list(filter(is_idle_worker, cluster_children(served.process.pid))))
    os.kill(idle.pid, signal.SIGKILL)
    wait_for_workers(served, 8)
    assert set(cluster(served).values()) == groups


def test_a_stalled_cluster_is_replaced(served):
    wait_for_workers(served, 3)
    old = cluster(served)
    [group] = set(old.values())
    os.killpg(group, signal.SIGSTOP)
    eventually(lambda: not old.keys() & cluster(served).keys())
    wait_for_workers(served, 4)
    assert group not in cluster(served).values()


def test_worker_takes_tasks_without_a_server(portal):
    portal.launch(portal.command, "worker").wait_for("workers are running")
    subprocess.run([sys.executable, "-c", ASK_FOR_A_FOLDER], cwd=portal.folder, env=portal.env, check=True)
    eventually((portal.folder / "made-by-a-worker").is_dir)
    portal.process.terminate()
    assert portal.process.wait(30) == 0
    eventually(lambda: not processes(portal))

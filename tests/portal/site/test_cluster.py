"""The cluster's own parts carry on when the database fails under them."""

import multiprocessing
from math import inf

import pytest
from django.db import OperationalError
from django_q.models import OrmQ

from portal.core import background
from portal.site import cluster
from portal.site.cluster import WorkerQueue
from tests.support.faults import broken
from tests.support.portal import eventually


def test_the_broker_outlasts_a_fault_of_the_database(db, monkeypatch):
    monkeypatch.setattr(cluster, "RETRY_SECONDS", 0)
    broker = cluster.SweepingBroker()
    broker.next_sweep = inf
    task_id = broker.enqueue("a task")
    with broken(OrmQ):
        assert broker.dequeue() is None
    assert broker.dequeue() == [(task_id, "a task")]
    with broken(OrmQ):
        broker.acknowledge(task_id)


def test_a_cluster_with_no_idle_worker_leaves_tasks_to_other_machines(db, monkeypatch):
    monkeypatch.setattr(WorkerQueue, "tasks", None)
    queue, broker = WorkerQueue(maxsize=1), cluster.SweepingBroker()
    broker.next_sweep = inf
    task_id = broker.enqueue("a task")
    assert (broker.dequeue(), broker.queue_size()) == (None, 1)
    worker = multiprocessing.get_context("fork").Process(target=queue.get, daemon=True)
    worker.start()
    assert eventually(broker.dequeue) == [(task_id, "a task")]
    worker.kill()
    worker.join()
    assert not queue.has_idle_worker()


def test_a_failing_sweep_is_reported_and_holds_up_no_other(monkeypatch):
    def fails():
        raise OperationalError("Scripted fault.")

    ran = []
    monkeypatch.setattr(background, "SWEEPS", [fails, lambda: ran.append(1), lambda: ran.append(2)])
    with pytest.raises(OperationalError):
        background.run_sweeps()
    assert ran == [1, 2]

"""Two servers and two clusters with no shared disk. `python -m benchmarks.machines` is the long form."""

import tempfile
import time
from pathlib import Path

import pytest

from benchmarks.faults.checks import check_all
from benchmarks.faults.judge import slow_judge
from benchmarks.faults.records import Records
from benchmarks.faults.stored import open_work, read_stored
from benchmarks.faults.traffic import Traffic
from benchmarks.machines.failover import kill_during_a_call
from benchmarks.machines.pair import two_machines
from tests.support.needs import need
from tests.support.portal import eventually
from tests.support.postgres import Postgres, find_programs
from tests.support.provider import ScriptedProvider

# In place of waiting out the dead machine's leases and wake-ups.
TIME_PASSES = """
UPDATE evals_paidattempt SET expires_at = now() WHERE state IN ('held', 'sending');
UPDATE evals_backfillbatch SET leased_until = now() WHERE finished_at IS NULL;
UPDATE evals_job SET leased_until = now() WHERE status = 'running';
DELETE FROM cache
"""


@pytest.fixture
def own_postgres():
    """Also when the other tests run on SQLite, which two machines cannot share."""
    need(find_programs(), "PostgreSQL")
    with tempfile.TemporaryDirectory() as name:
        server = Postgres(Path(name))
        server.start()
        yield server
        server.stop()


def test_nothing_is_lost_or_doubled_when_one_machine_dies(own_postgres, tmp_path):
    records = Records()
    with (
        ScriptedProvider(slow_judge(records, 0.3)) as provider,
        two_machines(own_postgres, tmp_path / "pair", provider.url, workers=2) as (killed, survivor),
    ):
        killed.serve()
        survivor.serve()
        traffic = Traffic([killed.url, survivor.url], killed.key, records)
        traffic.start()
        try:
            kill_during_a_call(killed, provider)
            sent = len(records.spans)
            eventually(lambda: len(records.spans) > sent + 4 and records.labels)
        finally:
            traffic.stop()
        with survivor.database() as database:
            for statement in TIME_PASSES.split(";"):
                database.execute(statement)
        eventually(lambda: time.sleep(0.5) or not (open_work(survivor) or open_work(survivor)), seconds=180)
        checks = check_all(records, read_stored(survivor))
    assert ([check for check in checks if not check.passed], traffic.failures) == ([], [])
    assert records.statuses[0], "No request met the dead server."

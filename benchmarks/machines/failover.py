"""One of two machines loses power under load, in the middle of a paid call and of a trial."""

import time
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.faults.checks import Check
from benchmarks.faults.client import Client
from benchmarks.faults.final_checks import final_checks
from benchmarks.faults.judge import slow_judge
from benchmarks.faults.machine import Machine
from benchmarks.faults.processes import cluster_children, is_calling
from benchmarks.faults.records import Records
from benchmarks.faults.traffic import Traffic
from benchmarks.machines import portal_replay
from benchmarks.machines.pair import two_machines
from tests.support.portal import eventually
from tests.support.postgres import Postgres
from tests.support.provider import ScriptedProvider

WORKERS = 4
SECONDS_EITHER_SIDE = 10


def kill_during_a_call(machine: Machine, provider: ScriptedProvider) -> None:
    port = urlsplit(provider.url).port or 0
    eventually(lambda: any(is_calling(each, port) for each in cluster_children(machine.process.pid)))
    machine.lose_power()


def run_failover(postgres: Postgres, folder: Path) -> list[Check]:
    print(
        f"Two servers with {WORKERS} workers each. The first is killed with its cluster, for good.",
        flush=True,
    )
    records = Records()
    with (
        ScriptedProvider(slow_judge(records, 0.4)) as provider,
        two_machines(postgres, folder / "failover", provider.url, WORKERS) as machines,
    ):
        killed, survivor = machines
        for machine, seconds_a_trial in (killed, 150), (survivor, 2):
            portal_replay.register_agent(machine, seconds_a_trial)
            machine.serve()
        portal_replay.upload_suite(killed)
        traffic = Traffic([machine.url for machine in machines], killed.key, records)
        traffic.start()
        time.sleep(SECONDS_EITHER_SIDE)
        portal_replay.start_replay(Client([killed.url], records, killed.key))
        eventually(lambda: portal_replay.starts_on(killed))
        kill_during_a_call(killed, provider)
        time.sleep(SECONDS_EITHER_SIDE)
        checks = final_checks(machines[::-1], traffic)
        callers = {headers["Authorization"] for headers in provider.headers}
        both = Check(
            "both machines judged", len(provider.headers), [] if len(callers) == 2 else [f"only {callers}"]
        )
        return [*checks, both, portal_replay.check_replay(killed, survivor)]

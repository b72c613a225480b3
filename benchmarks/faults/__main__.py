"""Injures a real `replayproof serve` at random under load, then checks that nothing was lost or doubled."""

import argparse
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

from benchmarks.faults.checks import Check, report
from benchmarks.faults.disk import SmallDisk
from benchmarks.faults.final_checks import final_checks
from benchmarks.faults.injuries import FULL_DISK, Injuries
from benchmarks.faults.judge import slow_judge
from benchmarks.faults.machine import Machine
from benchmarks.faults.overload import Overload
from benchmarks.faults.records import Records
from benchmarks.faults.traffic import Traffic
from benchmarks.servers import installed_databases
from tests.support.portal import eventually
from tests.support.postgres import Postgres
from tests.support.provider import ScriptedProvider

WORKERS = 3
JUDGE_SECONDS = 0.4
RESUMING_SECONDS = 120


def wait_until_resumed(machine: Machine) -> None:
    """Until a run that arrives from now on has been scored, which only a worker can do."""
    newest = machine.number("SELECT coalesce(max(id), 0) FROM runs_storedrun")
    scored = f"SELECT count(*) FROM evals_result WHERE run_id > {newest}"
    eventually(lambda: time.sleep(0.2) or machine.number(scored), RESUMING_SECONDS)


def injure(machine: Machine, injuries: Injuries, random: Random, faults: int) -> Check:
    """Ctrl-C ends the faults early, and the checks still follow."""
    resumed: dict[str, list[float]] = defaultdict(list)
    order, violations = injuries.order(random, faults), []
    enough = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: enough.set())
    wait_until_resumed(machine)
    for number, name in enumerate(order, 1):
        if enough.is_set():
            print(f"  Interrupted after {number - 1} of {faults} faults.")
            break
        time.sleep(random.random())
        started = time.monotonic()
        try:
            injuries.by_name[name]()
            wait_until_resumed(machine)
        except AssertionError as error:
            violations.append(f"fault {number}, {name}: {str(error)[-2000:]}")
            break
        resumed[name].append(time.monotonic() - started)
        print(f"  {number}/{faults} {name}: {resumed[name][-1]:.1f} s", file=sys.stderr, flush=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(f"  {'Fault':<32}{'times':>6}   seconds until a new run is scored: median, most")
    for name, seconds in sorted(resumed.items()):
        print(f"  {name:<32}{len(seconds):>6}   {statistics.median(seconds):5.1f} {max(seconds):5.1f}")
    return Check("work resumes after each fault", sum(map(len, resumed.values())), violations)


def run(database: str, seed: int, faults: int, log: Path | None) -> bool:
    print(f"{database}: {faults} faults, seed {seed}, {WORKERS} workers, a scripted judge", flush=True)
    records = Records()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o711)
        disk = SmallDisk(folder / "disk")
        stack.callback(disk.close)
        if disk.refusal:
            print(f"  NOT RUN: {FULL_DISK}. Mounting needs root: {disk.refusal}")
        postgres = Postgres(disk.folder) if database == "postgresql" else None
        if postgres:
            postgres.start(fsync="on")
            stack.callback(postgres.stop)
        provider = stack.enter_context(ScriptedProvider(slow_judge(records, JUDGE_SECONDS)))
        machine = Machine(folder, postgres and postgres.create_database("faults"), provider.url, WORKERS)
        machine.env["REPLAYPROOF_HOME"] = str(disk.folder / "home")
        stack.callback(machine.close)
        key = machine.install()
        machine.serve()
        if log:
            stack.callback(lambda: log.write_text(machine.earlier_logs + machine.log))
        traffic = Traffic([machine.url], key, records)
        traffic.start()
        injuries = Injuries(machine, postgres, disk, records, urlsplit(provider.url).port or 0)
        checks = [injure(machine, injuries, Random(seed), faults), *final_checks([machine], traffic)]
        return report(checks + Overload(machine, traffic).run())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="default: each installed one")
    parser.add_argument("--faults", type=int, default=100, help="for each database; default 100")
    parser.add_argument("--seed", type=int, default=1, help="of the faults' order and pauses; default 1")
    parser.add_argument("--log", type=Path, help="keep the last database's server log in this file")
    options = parser.parse_args()
    # So that the disk is unmounted and the servers are ended.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    databases = [options.database] if options.database else installed_databases()
    passed = [run(database, options.seed, options.faults, options.log) for database in databases]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()

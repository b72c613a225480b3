"""Stops the load, leaves the product to finish by itself, and then checks."""

import time
from collections.abc import Sequence

from benchmarks.faults.checks import Check, check_all
from benchmarks.faults.machine import Machine
from benchmarks.faults.stored import open_work, read_stored
from benchmarks.faults.traffic import Traffic

# A lost call's attempt and then its job's lease must run out, which takes a minute.
FINISHING_SECONDS = 240


def final_checks(machines: Sequence[Machine], traffic: Traffic) -> list[Check]:
    traffic.stop()
    started, calm_looks = time.monotonic(), 0
    # Twice, since work can move from one table to another between two counts.
    while calm_looks < 2 and time.monotonic() - started < FINISHING_SECONDS:
        time.sleep(0.5)
        calm_looks = 0 if open_work(machines[0]) else calm_looks + 1
    records, stored = traffic.records, read_stored(machines[0])
    lost = sum(each.state == "lost" for each in stored.attempts)
    answers = ", ".join(
        f"{count:,} x {status or 'none'}" for status, count in sorted(records.statuses.items())
    )
    print(f"  The work ended {time.monotonic() - started:.0f} s after the load. Answers: {answers}.")
    print(f"  Paid calls that died with their worker, held in the ledger and not repeated: {lost}.")
    orphans = [f"process {pid} is left" for machine in machines for pid in machine.orphans()]
    return [
        *check_all(records, stored),
        Check("every request succeeded in the end", len(records.answers), traffic.failures),
        Check("no orphaned process", sum(len(machine.sessions) for machine in machines), orphans),
    ]

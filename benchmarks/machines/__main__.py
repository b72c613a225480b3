"""Two machines on one PostgreSQL: exactly once when one dies, growth with workers, and the costs."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.faults.checks import report
from benchmarks.machines.failover import run_failover
from benchmarks.machines.scaling import run_scaling
from tests.support.postgres import Postgres, find_programs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.machines", description=__doc__)
    parser.add_argument("--only", choices=["failover", "scaling"], help="default: both")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8, 16], help="default 1 2 4 8 16")
    options = parser.parse_args()
    if not find_programs():
        parser.error("PostgreSQL's initdb is not installed.")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    passed = True
    with tempfile.TemporaryDirectory() as name:
        postgres = Postgres(Path(name))
        postgres.start(fsync="on")
        try:
            if options.only != "scaling":
                passed &= report(run_failover(postgres, Path(name)))
            if options.only != "failover":
                passed &= report(run_scaling(postgres, Path(name), sorted(set(options.workers))))
        finally:
            postgres.stop()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

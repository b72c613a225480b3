"""Times 20,000 spans from the first request until all can be read, against a new `replayproof serve`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.servers import installed_databases, new_server
from tests.support.portal import Portal, eventually

LOAD = Path(__file__).with_name("otlp_load.py")


def measure(portal: Portal, traces: int, senders: int) -> tuple[int, float, float]:
    """The spans sent, and the seconds until they can be read and until they can be searched."""
    target = ["--url", f"{portal.url}/v1/traces", "--header", f"X-API-Key: {portal.key}"]
    size = ["--traces", str(traces), "--concurrency", str(senders)]
    with subprocess.Popen([sys.executable, LOAD, *target, *size], stdout=subprocess.PIPE) as load:
        assert load.stdout
        sent = json.loads(load.stdout.readline())
        eventually(lambda: portal.get("/run-counts") == {"runs": traces, "spans": sent["spans_sent"]})
        readable = time.time() - sent["started_at"]
    eventually(lambda: not portal.get("/runs", q="password", limit=1)["unindexed_runs"], seconds=600)
    return sent["spans_sent"], readable, time.time() - sent["started_at"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="default: each installed one")
    parser.add_argument("--traces", type=int, default=2500, help="of 8 spans each; default 2500")
    parser.add_argument("--senders", type=int, default=1, help="requests in flight; default 1")
    parser.add_argument("--repeat", type=int, default=3, help="default 3")
    options = parser.parse_args()
    for database in [options.database] if options.database else installed_databases():
        rates = []
        for _ in range(options.repeat):
            with new_server(database) as portal:
                load = os.getloadavg()[0]
                spans, readable, searchable = measure(portal, options.traces, options.senders)
            rates.append(spans / readable)
            print(
                f"{database}: {spans:,} spans readable in {readable:.2f} s ({rates[-1]:,.0f}/s), "
                f"searchable in {searchable:.2f} s; load average {load:.1f}",
                flush=True,
            )
        print(f"{database}: median {statistics.median(rates):,.0f} spans/s on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()

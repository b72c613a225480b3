"""Peak memory and time of reading a large OTLP JSON lines file, for `inspect` and for `upload`."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

LOAD = Path(__file__).with_name("otlp_load.py")
COMMAND = Path(sys.executable).with_name("replayproof")
# All that `traces upload` does before the network.
UPLOAD_SIDE = """
import sys, pathlib
from portal.traces.spool import gather
with gather([pathlib.Path(sys.argv[1])]) as gathered:
    sum(map(len, gathered.requests()))
"""
SEED_RUNS = 100


def write_file(path: Path, megabytes: int) -> int:
    """Repeats one sample under new trace and session ids, and returns the number of runs."""
    size = ["--traces", str(SEED_RUNS), "--batch", "64"]
    subprocess.run([sys.executable, LOAD, "--write", path, *size], check=True, capture_output=True)
    sample = path.read_text()
    with path.open("w") as file:
        for copy in count(1):
            renamed = re.sub(r'"traceId":"\w{8}', f'"traceId":"{copy:08x}', sample)
            file.write(renamed.replace('"session-', f'"session-{copy}-'))
            if file.tell() >= megabytes * 10**6:
                break
    return copy * SEED_RUNS


def measure(command: list[str | Path]) -> str:
    started = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed.")
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - started
    return f"{usage.ru_maxrss / 1024:.0f} MiB, {cpu:.1f} s of CPU, {wall:.1f} s in all"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000], help="default 100 1000")
    for megabytes in parser.parse_args().megabytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "traces.jsonl")
            runs = write_file(path, megabytes)
            jobs: dict[str, list[str | Path]] = {
                "upload's reading": [sys.executable, "-c", UPLOAD_SIDE, path],
                "inspect --json": [COMMAND, "traces", "inspect", path, "--json"],
            }
            for name, command in jobs.items():
                load = f"load {os.getloadavg()[0]:.1f}"
                print(f"{megabytes} MB, {runs:,} runs, {name}: {measure(command)} ({load})", flush=True)


if __name__ == "__main__":
    main()

"""Measures Arize Phoenix and Replayproof in turn, on the same input, and prints the ratios.

Exits with 1 if a goal is missed, else with 3 if a row failed. Runs on Linux.
"""

import argparse
import json
import os
import signal
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.versus import phoenix, report, tau_bench
from benchmarks.versus.bench import Bench, Inputs, Install, Sizes
from benchmarks.versus.checks import WorkNotDone
from benchmarks.versus.goals import LINES, NotMeasured, Outcome
from benchmarks.versus.ours import Replayproof
from benchmarks.versus.report import DATABASES, PRODUCTS, Comparison
from benchmarks.versus.rows import ROWS, Row

SIZE_HELP = {
    "traces": "runs to ingest, of 8 spans each",
    "scored_runs": "runs to score, at most --traces",
    "list_runs": "runs that Replayproof holds when its list is timed",
    "tau_runs": "tau-bench transcripts to ingest",
    "repeat": "starts, scorings and page loads to take the median of",
    "idle_seconds": "rest before memory is read",
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.versus", description=__doc__)
    add = parser.add_argument
    add("--only", choices=ROWS, nargs="+", action="extend", metavar="ROW", help=", ".join(ROWS))
    add("--database", choices=DATABASES, help="default: both")
    add("--product", choices=PRODUCTS, help="default: both")
    venv = Path(__file__).parents[2] / ".venv-phoenix"
    add("--phoenix", type=Path, default=venv, metavar="VENV", help="default: the one `make benchmark` makes")
    add("--tau-bench", type=Path, metavar="FOLDER", help=f"holds {tau_bench.FILE}")
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    for size, default in asdict(Sizes()).items():
        flag, meaning = f"--{size.replace('_', '-')}", f"{SIZE_HELP[size]}; default {default:,}"
        add(flag, type=positive, default=default, metavar="N", help=meaning)
    options = parser.parse_args()
    options.scored_runs = min(options.scored_runs, options.traces)
    if options.product != "replayproof" and not phoenix.is_installed(options.phoenix):
        parser.error(
            f"{options.phoenix} does not hold Phoenix {phoenix.VERSION}. "
            "Run `make benchmark`, or give --phoenix VENV or --product replayproof."
        )
    if options.tau_bench and not (options.tau_bench / tau_bench.FILE).is_file():
        parser.error(f"{options.tau_bench} does not hold {tau_bench.FILE}.")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"There is no folder {options.json.parent} for --json.")
    return options


def attempt(row: Row, bench: Bench) -> list[Outcome]:
    try:
        return row.measure(bench)
    except Exception as error:
        reason = str(error) if isinstance(error, WorkNotDone) else f"{type(error).__name__}: {error}"
        return [NotMeasured(" ".join(reason.split())[:400])] * len(row.lines)


def compare(database: str, installs: dict[str, Install], rows: list[Row], inputs: Inputs) -> list[Comparison]:
    wanted = {line for row in rows for line in row.lines}
    comparisons = {line: Comparison(database, line) for line in LINES if line in wanted}
    for product, install in installs.items():
        with Bench(install, database, inputs) as bench:
            for row in rows:
                for line, outcome in zip(row.lines, attempt(row, bench), strict=True):
                    comparisons[line].outcomes[product] = outcome
                    comparisons[line].load_averages[product] = os.getloadavg()[0]
                    said = f"{report.figure(outcome, line.unit)}; {report.remark(outcome)}"
                    print(f"{time.strftime('%X')} {database} {product} {line.name}: {said}", file=sys.stderr)
    return list(comparisons.values())


def main() -> int:
    options = parse_options()
    # The servers are in sessions of their own, and end only if this process unwinds.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    inputs = Inputs(Sizes(**{size: getattr(options, size) for size in SIZE_HELP}), options.tau_bench)
    rows = [row for name, row in ROWS.items() if name in (options.only or ROWS)]
    both: dict[str, Install] = {
        "phoenix": partial(phoenix.Phoenix, venv=options.phoenix.resolve()),
        "replayproof": Replayproof,
    }
    installs = {options.product: both[options.product]} if options.product else both
    hardware, load, started = report.hardware(), os.getloadavg()[0], time.monotonic()
    print(
        f"Replayproof against Phoenix {phoenix.VERSION} on {hardware}. Load average {load:.1f} at the start."
    )
    if inputs.sizes != Sizes():
        print(f"A trial: the goals are set for the default sizes, and this is {inputs.sizes}.")
    comparisons: list[Comparison] = []
    for database in [options.database] if options.database else DATABASES:
        compared = compare(database, installs, rows, inputs)
        print(f"\n{report.table(database, compared)}", flush=True)
        comparisons += compared
    seconds = round(time.monotonic() - started)
    print(f"\nIt took {seconds // 60} min {seconds % 60} s.")
    if options.json:
        document = {
            "phoenix": phoenix.VERSION,
            "hardware": hardware,
            "load_average_at_start": load,
            "seconds": seconds,
            "sizes": asdict(inputs.sizes),
            "default_sizes": inputs.sizes == Sizes(),
            "rows": [each.as_json() for each in comparisons],
        }
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    return report.exit_code(comparisons)


if __name__ == "__main__":
    sys.exit(main())

"""How often the corrected pass rate's interval holds the true rate, over simulated judges.

Run as `python -m benchmarks.corrected_coverage`. Exits with 1 if any cell is under 93%.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

from numpy.random import default_rng

from portal.stats.agreement import Confusion
from portal.stats.correction import corrected_rate, ppi
from portal.stats.intervals import Z_95, Interval, wilson

# Sensitivity and specificity.
JUDGES = {
    "near-perfect": (0.99, 0.98),
    "good": (0.95, 0.80),
    "lenient": (0.98, 0.40),
    "harsh": (0.70, 0.95),
    "useless": (0.70, 0.30),
}
RATES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
LABELS = (20, 30, 50, 100, 200)
POPULATIONS = (300, 10_000)
REQUIRED = 0.93

Method = Callable[[Confusion, int, int], Interval]


class Cell(NamedTuple):
    judge: tuple[float, float]
    rate: float
    labels: int
    population: int


class Result(NamedTuple):
    coverage: float
    population_coverage: float
    width: float
    width_alone: float


def corrected(labelled: Confusion, passes: int, unlabelled: int) -> Interval:
    result = corrected_rate(labelled, passes, unlabelled)
    assert result is not None
    return result.interval


def textbook(labelled: Confusion, passes: int, unlabelled: int) -> Interval:
    fit = ppi(labelled, passes, unlabelled)
    return Interval(fit.estimate - Z_95 * fit.standard_error, fit.estimate + Z_95 * fit.standard_error)


def audits(cell: Cell, repeats: int, seed: int = 0) -> Iterator[tuple[Confusion, int, float]]:
    """Each a new population: its labelled sample, the judge's passes in the rest, and its own true rate."""
    (sensitivity, specificity), rate, labels, population = cell
    rng = default_rng([seed, labels, population, *(round(100 * x) for x in (*cell.judge, rate))])
    chances = [
        rate * sensitivity,
        (1 - rate) * (1 - specificity),
        rate * (1 - sensitivity),
        (1 - rate) * specificity,
    ]
    # A random sample of independent runs and the runs left over are two independent draws of counts.
    samples = rng.multinomial(labels, chances, repeats).tolist()
    rests = rng.multinomial(population - labels, chances, repeats).tolist()
    for sample, rest in zip(samples, rests, strict=True):
        yield Confusion(*sample), rest[0] + rest[1], (sample[0] + sample[2] + rest[0] + rest[2]) / population


def simulate(cell: Cell, repeats: int, method: Method = corrected) -> Result:
    covered = population_covered = 0
    width = 0.0
    human_passes: Counter[int] = Counter()
    for labelled, passes, own_rate in audits(cell, repeats):
        low, high = method(labelled, passes, cell.population - cell.labels)
        covered += low <= cell.rate <= high
        population_covered += low <= own_rate <= high
        width += high - low
        human_passes[labelled.both_pass + labelled.human_only] += 1
    alone = 0.0
    for passed, times in human_passes.items():
        low, high = wilson(passed, cell.labels)
        alone += times * (high - low)
    return Result(covered / repeats, population_covered / repeats, width / repeats, alone / repeats)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10_000, help="audits in each cell")
    parser.add_argument("--textbook", action="store_true", help="use the estimate ± 1.96 standard errors")
    options = parser.parse_args()
    method = textbook if options.textbook else corrected

    print("| Judge | Labels |", " | ".join(f"Rate {rate}" for rate in RATES), "|", end=" ")
    print(" | ".join(f"Width, {size:,} runs" for size in POPULATIONS), "|")
    print("|---|" + "--:|" * (1 + len(RATES) + len(POPULATIONS)))
    results: list[Result] = []
    for (name, judge), labels in product(JUDGES.items(), LABELS):
        rows = [
            [simulate(Cell(judge, rate, labels, size), options.repeats, method) for rate in RATES]
            for size in POPULATIONS
        ]
        coverages = [f"{100 * min(r.coverage for r in column):.1f}" for column in zip(*rows, strict=True)]
        widths = [f"{sum(r.width for r in row) / sum(r.width_alone for r in row):.2f}" for row in rows]
        print("|", " | ".join([name, str(labels), *coverages, *widths]), "|")
        results += [result for row in rows for result in row]
    lowest = min(result.coverage for result in results)
    lowest_own = min(result.population_coverage for result in results)
    print(f"\nLowest of {len(results)} cells: {lowest:.1%}; of the judged runs' own rate: {lowest_own:.1%}.")
    return int(min(lowest, lowest_own) < REQUIRED)


if __name__ == "__main__":
    raise SystemExit(main())

"""How often `--compare` calls an unchanged flaky agent changed, and how often it finds a real change.

    python -m benchmarks.false_alarms [--runs 1000] [--table alarms|power]

Only the trials are made up. They go through the real `Looks` and `compare`, in the runner's order.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from random import Random

from replays.engine.reports.comparison import BaselineComparison, TrialSchedule, compare
from replays.engine.trials.result import Action, ReplayRecord, SceneResult, TrialResult

# The defaults of --trials and --max-trials.
FIRST, CAP = 3, 20
# Beside its check, each test has a write that comes and goes at this rate, whatever the check says.
WRITE_RATE = 0.8
INVALID_RATE = 0.02


@dataclass(frozen=True)
class Setting:
    # Each test's pass rate, in the baseline and afterwards.
    before: Sequence[float]
    after: Sequence[float]
    # None for a baseline that was itself saved under `--until-decided`.
    baseline_trials: int | None
    until_decided: bool = True
    first: int = FIRST
    write_rate: float = WRITE_RATE


@cache
def _trial(number: int, valid: bool, passed: bool, wrote: bool) -> TrialResult:
    return TrialResult(
        scene="",
        trial=number,
        valid=valid,
        checks=[{"name": "check", "digest": "same", "passed": passed}] * valid,
        actions=[Action(tool="write", arguments={}, source="replayed")] * (wrote and valid),
    )


def _run(
    rng: Random, rates: Sequence[float], write_rate: float, first: int, looks: TrialSchedule | None
) -> ReplayRecord:
    scenes = [SceneResult(name=str(number)) for number in range(len(rates))]
    for scene, rate in zip(scenes, rates, strict=True):
        more = first
        while more:
            for _ in range(more):
                drawn = rng.random() >= INVALID_RATE, rng.random() < rate, rng.random() < write_rate
                scene.trials.append(_trial(len(scene.trials) + 1, *drawn))
            more = looks.more(scene) if looks else 0
    return ReplayRecord(
        run_id="", started_at="", agent="", model_answers="live", customer="model", scenes=scenes
    )


def simulate(setting: Setting, rng: Random) -> tuple[BaselineComparison, float]:
    """A fresh baseline and a run against it. Gives the comparison, and that run's trials for each test."""
    tests, fixed = len(setting.before), setting.baseline_trials
    own_looks = None if fixed else TrialSchedule(None, FIRST, CAP, tests)
    baseline = _run(rng, setting.before, setting.write_rate, fixed or FIRST, own_looks)
    looks = TrialSchedule(baseline, setting.first, CAP, tests) if setting.until_decided else None
    record = _run(rng, setting.after, setting.write_rate, setting.first, looks)
    return compare(baseline, record, looks), sum(len(scene.trials) for scene in record.scenes) / tests


def alarms(setting: Setting, runs: int, seed: int = 1) -> int:
    rng = Random(seed)
    return sum(simulate(setting, rng)[0].beyond_chance for _ in range(runs))


def _alarm_table(runs: int) -> None:
    rates = (0.5, 0.7, 0.9)
    print("| Tests | Baseline trials | Run | " + " | ".join(f"Passes {rate:.0%}" for rate in rates) + " |")
    designs = [(3, 3, False), (20, 20, False), (3, 3, True), (20, 3, True), (None, 3, True)]
    grid = [(tests, *design) for tests in (1, 4, 16) for design in designs]
    for seed, (tests, baseline, first, until_decided) in enumerate(
        [*grid, (200, 3, 3, True), (200, None, 3, True)]
    ):
        settings = [Setting([rate] * tests, [rate] * tests, baseline, until_decided, first) for rate in rates]
        made = runs if tests < 100 else max(1, runs // 10)
        counts = [alarms(setting, made, 10 * seed + place) for place, setting in enumerate(settings)]
        how = "`--until-decided`" if until_decided else f"{first} trials"
        shares = " | ".join(f"{count / made:.1%}" for count in counts)
        print(f"| {tests} | {baseline or '`--until-decided`'} | {how} | {shares} |", flush=True)


def _power_table(runs: int) -> None:
    """The other tests of the 16 always pass, and the write is always made."""
    print("| Change | Baseline trials | Its test is called changed | Any alarm | Mean trials a test |")
    for changed, before, after in (
        (1, 1.0, 0.0),
        (1, 0.9, 0.1),
        (1, 1.0, 0.5),
        (1, 0.9, 0.5),
        (16, 0.9, 0.6),
    ):
        for baseline in (3, 10, 20):
            steady, rng = [1.0] * (16 - changed), Random(baseline)
            setting = Setting([before] * changed + steady, [after] * changed + steady, baseline, write_rate=1)
            results = [simulate(setting, rng) for _ in range(runs)]
            named = sum(result.tests[0].decision == "changed" for result, _ in results) / runs
            raised = sum(result.beyond_chance for result, _ in results) / runs
            trials = sum(trials for _, trials in results) / runs
            change = f"{changed} of 16, {before:.0%} → {after:.0%}"
            print(f"| {change} | {baseline} | {named:.0%} | {raised:.0%} | {trials:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=1000, help="A tenth of it for 200 tests, a quarter for power."
    )
    parser.add_argument("--table", choices=["alarms", "power"])
    options = parser.parse_args()
    if options.table != "power":
        _alarm_table(options.runs)
    if options.table != "alarms":
        _power_table(max(1, options.runs // 4))

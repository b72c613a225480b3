"""Removing or spoiling a variant's evidence never makes it better."""

from collections import Counter
from dataclasses import replace
from random import Random

from evals.experiments.comparison import compare_variants
from evals.experiments.trials import TrialScore
from evals.scoring.verdict import Conduct

UNSCORED = ("refused", "erased", "hidden", "evidence_missing")


def drawn(rng, cases, trials, chance, scores):
    def outcome(case):
        if rng.random() < 0.02:
            return rng.choice([crashed, unfinished])(case)
        return TrialScore(case, "run", value=1 if rng.random() < chance else rng.choice(scores))

    return [outcome(str(case)) for case in range(cases) for _ in range(trials)]


def crashed(case):
    return TrialScore(case, "run", missing_code="crashed", conduct=Conduct(crashed=True))


def unfinished(case):
    return TrialScore(case, "run", missing_code="unfinished", conduct=Conduct(unfinished="Cut short."))


def spoiled(rng, outcomes):
    """Mostly at its failures, where a loss would help."""
    way, share = rng.choice(["crash", "unfinished", "unscored", "stale", "case", "run"]), rng.choice([0.3, 1])
    hit = [rng.random() < (0.03 if each.value == 1 else share) for each in outcomes]
    gone = {each.case_id for each, chosen in zip(outcomes, hit, strict=True) if chosen and way == "case"}
    left = []
    for each, chosen in zip(outcomes, hit, strict=True):
        if each.case_id in gone or (chosen and way == "run"):
            continue
        if not chosen or each.crashed:
            left.append(each)
        elif way == "stale":
            left.append(replace(each, stale=True))
        elif way == "unscored":
            left.append(TrialScore(each.case_id, "run", missing_code=rng.choice(UNSCORED)))
        else:
            left.append((crashed if way == "crash" else unfinished)(each.case_id))
    empty = {each.case_id for each in outcomes} - {each.case_id for each in left}
    return left + [TrialScore(case, missing_code="no_run") for case in sorted(empty)]


def test_losing_evidence_never_makes_a_variant_better():
    rng, seen = Random(14), Counter()
    for _ in range(500):
        cases, trials, scores = rng.randint(6, 9), rng.choice([1, 1, 2, 3]), rng.choice([[0], [0, 0.5]])
        old, new = (
            drawn(rng, cases, trials, rng.uniform(*range_), scores) for range_ in ((0, 0.6), (0.5, 1))
        )
        kind = {"pass_or_fail": scores == [0], "is_replay": False}
        before = compare_variants(old, new, erased=False, **kind)["verdict"]
        seen[before] += 1
        for _ in range(0 if before == "better" else 5):
            less = spoiled(rng, new)
            after = compare_variants(old, less, erased=False, **kind)
            assert after["verdict"] != "better", (old, new, less)
            # Those that the scored trials alone would have ranked higher.
            seen["tempted"] += after["verdict"] == "not_enough_evidence"
    assert min(seen["better"], seen["could_be_chance"], seen["tempted"]) > 30


def test_runs_that_every_case_lacks_may_have_failed_unless_a_replay_accounts_for_them():
    old = [TrialScore(str(case), "run", value=value) for case in range(8) for value in (1, 0, 0)]
    survivors = [each for each in old if each.value]

    def verdict(variant, is_replay):
        return compare_variants(old, variant, erased=False, is_replay=is_replay, pass_or_fail=True)["verdict"]

    assert verdict(survivors, is_replay=False) == "not_enough_evidence"
    old.append(old[1])
    assert verdict(survivors, is_replay=False) == "not_enough_evidence"
    assert verdict(survivors, is_replay=True) == verdict(2 * survivors, is_replay=False) == "better"

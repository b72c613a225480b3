"""An experiment's statistics, from outcomes alone. The case is the unit, never the trial."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from math import ceil, fsum
from statistics import fmean, median
from typing import Any

from evals.experiments.outcomes import Outcome
from evals.experiments.schemas import Amount, Missing
from portal.stats.intervals import clustered_mean
from portal.stats.paired import PairedDifference, mcnemar_mid_p, paired_difference
from portal.stats.rates import pass_hat_k

LARGEST_K = 20
SIGNIFICANCE = 0.05
# Means closer than this differ only by rounding.
SAME = 1e-9


def scores_by_case(outcomes: Sequence[Outcome]) -> dict[str, list[float]]:
    """Only cases with a score."""
    scores = defaultdict(list)
    for outcome in outcomes:
        if outcome.value is not None:
            scores[outcome.case_id].append(outcome.value)
    return dict(scores)


def metric(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    cases = list(scores_by_case(outcomes).values())
    estimate = clustered_mean([(fsum(scores), len(scores)) for scores in cases])
    passes = [(scores.count(1), len(scores)) for scores in cases]
    largest = min(LARGEST_K, min(map(len, cases), default=0))
    reasons = Counter((each.missing_code, each.why_missing) for each in outcomes if each.value is None)
    return {
        "cases": len({outcome.case_id for outcome in outcomes}),
        "cases_scored": len(cases),
        "scored": sum(map(len, cases)),
        "passed": sum(passed for passed, _ in passes),
        "missing": reasons.total(),
        "why_missing": _why_missing(reasons),
        "stale": sum(outcome.stale for outcome in outcomes),
        "mean": estimate and estimate.mean,
        "interval": estimate and estimate.interval,
        "pass_hat_k": {str(k): pass_hat_k(passes, k) for k in range(1, largest + 1)},
    }


def _why_missing(reasons: Counter[Any]) -> list[Missing]:
    """One for each code, in its commonest wording: a reason that names a size differs for every run."""
    by_code: dict[str, Missing] = {}
    for (code, reason), count in reasons.most_common():
        by_code.setdefault(code, Missing(code=code, reason=reason, count=0)).count += count
    return list(by_code.values())


def amount(values: Sequence[float | None]) -> Amount:
    known = sorted(value for value in values if value is not None)
    if not known:
        return Amount(known=0, unknown=len(values), mean=None, median=None, p95=None, total=None)
    return Amount(
        known=len(known),
        unknown=len(values) - len(known),
        mean=fmean(known),
        median=median(known),
        p95=known[ceil(0.95 * len(known)) - 1],
        total=fsum(known) if len(known) == len(values) else None,
    )


def comparison(baseline: Sequence[Outcome], variant: Sequence[Outcome]) -> dict[str, Any]:
    before, after = scores_by_case(baseline), scores_by_case(variant)
    pairs = [(before[case], after[case]) for case in before if case in after]
    differences = tuple(fmean(new) - fmean(old) for old, new in pairs)
    regressed, improved = sum(each < -SAME for each in differences), sum(each > SAME for each in differences)
    counts = {
        "cases": len(pairs),
        "unpaired": len(before.keys() ^ after.keys()),
        "regressed": regressed,
        "improved": improved,
    }
    if not (paired := _paired(differences)):
        return counts | dict.fromkeys(("difference", "interval", "test", "p_value")) | {"verdict": "no_pairs"}
    one_verdict_each = all(scores in ([0], [1]) for pair in pairs for scores in pair)
    p_value = mcnemar_mid_p(regressed, improved) if one_verdict_each else paired.p_value
    return counts | {
        "difference": paired.mean,
        "interval": paired.interval,
        "test": "mcnemar_mid_p" if one_verdict_each else "sign_flip",
        "p_value": p_value,
        "verdict": "could_be_chance" if p_value >= SIGNIFICANCE else "better" if paired.mean > 0 else "worse",
    }


@lru_cache(maxsize=128)
def _paired(differences: tuple[float, ...]) -> PairedDifference | None:
    """Resampling is the slow part of a report, and a finished experiment is read many times."""
    cases = dict(enumerate(differences))
    return paired_difference(dict.fromkeys(cases, (0.0,)), {case: (each,) for case, each in cases.items()})

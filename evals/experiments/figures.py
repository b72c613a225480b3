"""One variant's statistics. The case is the unit, never the trial."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil, fsum
from statistics import fmean, median
from typing import Any

from evals.experiments.outcomes import Outcome
from evals.experiments.schemas import Amount, Missing
from evals.scoring.verdict import PassRate
from portal.stats.intervals import clustered_mean
from portal.stats.rates import pass_hat_k

LARGEST_K = 20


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
    verdicts = defaultdict(list)
    for outcome in outcomes:
        verdicts[outcome.case_id].append(outcome.verdict)
    passes = [(rate.passed, rate.verdicts) for rate in map(PassRate.of, verdicts.values()) if rate.verdicts]
    largest = min(LARGEST_K, min((trials for _, trials in passes), default=0))
    whole = PassRate.of(outcome.verdict for outcome in outcomes)
    reasons = Counter((each.missing_code, each.why_missing) for each in outcomes if each.value is None)
    return {
        "cases": len({outcome.case_id for outcome in outcomes}),
        "cases_scored": len(cases),
        "scored": sum(map(len, cases)),
        "passed": whole.passed,
        "failed": whole.failed,
        "no_verdict": whole.no_verdict,
        "crashed": sum(outcome.crashed for outcome in outcomes),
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


def amount(values: Sequence[float | None], left_out: int) -> Amount:
    known = sorted(value for value in values if value is not None)
    counts = {"known": len(known), "unknown": len(values) - len(known), "left_out": left_out}
    if not known:
        return Amount(**counts, mean=None, median=None, p95=None, total=None)
    return Amount(
        **counts,
        mean=fmean(known),
        median=median(known),
        p95=known[ceil(0.95 * len(known)) - 1],
        total=fsum(known) if len(known) == len(values) and not left_out else None,
    )

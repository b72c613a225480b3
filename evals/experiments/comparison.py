"""Compare a variant with the baseline, case by case.

A variant is better only if its gain is significant, it does not crash more often, and the gain survives the
worst case for every missing score.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import fsum
from statistics import fmean, multimode
from typing import Any, Self

from evals.experiments.schemas import CaseChange, Ranking
from evals.experiments.trials import NO_RUN, TrialScore
from evals.scoring.scorer import EVIDENCE_MISSING
from portal.stats.significance import (
    bootstrap_interval,
    case_difference,
    extreme_difference,
    mcnemar_mid_p,
    pair_cases,
    sign_flip,
)
from replayproof.common.text import counted

SIGNIFICANCE = 0.05
# Means closer than this differ only by rounding.
SAME = 1e-9
# With these reasons, the case itself lacks what the evaluator needs, so no variant could be scored on it.
_CASE_UNFIT = {"expectation_missing", "expectation_invalid"}

# Resampling is the slow part of a report, and a finished experiment is read many times.
_bootstrap = lru_cache(maxsize=128)(bootstrap_interval)
_sign_flip = lru_cache(maxsize=128)(sign_flip)


@dataclass(frozen=True)
class CaseTrials:
    outcomes: Sequence[TrialScore]

    @property
    def trials(self) -> int:
        return sum(each.missing_code != NO_RUN[0] for each in self.outcomes)

    @property
    def known(self) -> list[float]:
        return [each.counted for each in self.outcomes if each.counted is not None]

    @property
    def crashed(self) -> int:
        return sum(each.crashed for each in self.outcomes)

    @property
    def codes(self) -> set[str | None]:
        return {each.missing_code for each in self.outcomes}

    def padded_scores(self, at_least: int, *, trust_stale: bool) -> list[float | None]:
        """A score or None for each trial, and None for each trial that it has fewer than `at_least`."""
        scores = (each.counted for each in self.outcomes if trust_stale or not each.stale)
        known: list[float | None] = [score for score in scores if score is not None]
        return known + [None] * (max(self.trials, at_least) - len(known))


@dataclass(frozen=True)
class CaseComparison:
    before: CaseTrials
    after: CaseTrials
    # How many trials the baseline and the variant should have here, judging by the other cases.
    usual: tuple[int, int] = (1, 1)

    @classmethod
    def by_case(
        cls, baseline: Sequence[TrialScore], variant: Sequence[TrialScore], erased: bool, is_replay: bool
    ) -> list[Self]:
        pairs = pair_cases(*([(each.case_id, each) for each in side] for side in (baseline, variant)))
        before = [CaseTrials(trials) for trials, _ in pairs.values()]
        after = [CaseTrials(trials) for _, trials in pairs.values()]
        usual_before = _usual_trials(before, after, erased)
        usual_after = _usual_trials(after, before, erased or not is_replay)
        return [
            cls(old, new, (_at_most_as_many(usual_before, new), _at_most_as_many(usual_after, old)))
            for old, new in zip(before, after, strict=True)
        ]

    @property
    def difference(self) -> float | None:
        return case_difference(self.before.known, self.after.known)

    @property
    def worst_difference(self) -> float:
        """The difference if the baseline had passed, and the variant failed, every trial with no score."""
        before = self.before.padded_scores(self.usual[0], trust_stale=True)
        # What a run did after it was scored may have failed it.
        after = self.after.padded_scores(self.usual[1], trust_stale=False)
        return extreme_difference(before, after, 0)

    @property
    def could_be_scored(self) -> bool:
        """False if neither side ran the case, or if the evaluator has nothing to read on either side."""
        codes = self.before.codes | self.after.codes
        return not (codes & _CASE_UNFIT or codes in ({NO_RUN[0]}, {EVIDENCE_MISSING}))

    @property
    def change(self) -> CaseChange:
        difference, before, after = self.difference, self.before, self.after
        if difference is not None and difference < -SAME:
            return "regressed"
        if after.crashed * max(before.trials, 1) > before.crashed * after.trials:
            return "crashed"
        if difference is None or (difference > SAME and self.worst_difference <= SAME):
            return "missing"
        return "improved" if difference > SAME else "same"


def _usual_trials(own: Sequence[CaseTrials], other: Sequence[CaseTrials], may_have_lost: bool) -> int:
    """The other side's commonest number of trials in a case, if this side may have aimed at as many, or 1."""
    count = max(multimode(case.trials for case in other if case.trials), default=1)
    return count if may_have_lost or any(case.trials >= count for case in own) else 1


def _at_most_as_many(usual: int, other: CaseTrials) -> int:
    return min(usual, other.trials or usual)


def compare_variants(
    baseline: Sequence[TrialScore],
    variant: Sequence[TrialScore],
    *,
    erased: bool,
    is_replay: bool,
    pass_or_fail: bool,
) -> dict[str, Any]:
    """The fields of a `VariantComparison`.

    `erased` says that either side may have lost runs to an erasure before they were bound. A replay
    accounts for every trial that it planned.
    """
    cases = CaseComparison.by_case(baseline, variant, erased, is_replay)
    pairs = [pair for pair in cases if pair.difference is not None]
    differences = tuple(pair.difference or 0.0 for pair in pairs)
    changes = Counter(pair.change for pair in pairs)
    figures: dict[str, Any] = dict.fromkeys(("difference", "interval", "test", "p_value")) | {
        "cases": len(pairs),
        "unpaired": sum(bool(pair.before.known) != bool(pair.after.known) for pair in cases),
        "regressed": changes["regressed"],
        "improved": changes["improved"],
        **_gaps(variant, ""),
        **_gaps(baseline, "baseline_"),
    }
    verdict: Ranking = "no_pairs"
    if differences:
        single = all(side.known in ([0], [1]) for pair in pairs for side in (pair.before, pair.after))
        p_value = _mcnemar(differences) if single else _sign_flip(differences)
        mean = fmean(differences)
        figures |= {"difference": mean, "interval": _bootstrap(differences), "p_value": p_value}
        figures["test"] = "mcnemar_mid_p" if single else "sign_flip"
        verdict = "could_be_chance" if p_value >= SIGNIFICANCE else "better" if mean > 0 else "worse"
    reason = None
    if verdict != "worse" and (reason := _more_crashes(cases)):
        verdict = "more_crashes"
    elif verdict == "better":
        # Equally few trials in every case may be by design, so there the worst case decides.
        uneven = not is_replay and len({pair.after.trials for pair in cases} - {0}) > 1
        reason = _lost_runs(cases, erased or uneven) or _fails_worst_case(cases, pass_or_fail)
        verdict = "not_enough_evidence" if reason else verdict
    return figures | {"verdict": verdict, "reason": reason}


def _gaps(outcomes: Sequence[TrialScore], prefix: str) -> dict[str, int]:
    return {
        f"{prefix}crashed": sum(each.crashed for each in outcomes),
        f"{prefix}no_verdict": sum(each.counted is None for each in outcomes),
    }


def _more_crashes(cases: Sequence[CaseComparison]) -> str | None:
    old, old_trials = sum(pair.before.crashed for pair in cases), sum(pair.before.trials for pair in cases)
    new, new_trials = sum(pair.after.crashed for pair in cases), sum(pair.after.trials for pair in cases)
    if new * max(old_trials, 1) <= old * new_trials:
        return None
    return (
        f"It crashed or never answered in {new:,} of {counted(new_trials, 'trial')}, and the baseline in "
        f"{old:,} of {old_trials:,}. Fix that before comparing their scores."
    )


def _lost_runs(cases: Sequence[CaseComparison], may_have_lost: bool) -> str | None:
    """A crash can leave no trace, so no gain makes up for runs that may be lost."""
    if absent := sum(pair.before.trials and not pair.after.trials for pair in cases):
        return (
            f"It has no run of {counted(absent, 'case')} that the baseline ran, and may have crashed there. "
            "Record those runs, then start another experiment."
        )
    if may_have_lost and (short := sum(0 < pair.after.trials < pair.usual[1] for pair in cases)):
        return (
            f"It has fewer runs than the baseline in {counted(short, 'case')}, and the others may have "
            "crashed or been erased. Record as many as the baseline has, then start another experiment."
        )
    return None


def _fails_worst_case(cases: Sequence[CaseComparison], pass_or_fail: bool) -> str | None:
    """A reason, if the gain is no longer significant once every missing score is filled in at its worst."""
    pairs = [pair for pair in cases if pair.could_be_scored]
    if all(pair.difference is not None and pair.difference - pair.worst_difference <= SAME for pair in pairs):
        return None
    worst = tuple(pair.worst_difference for pair in pairs)
    # McNemar's test is less strict, so it is used only if it would also be used with every score known.
    single = pass_or_fail and all(max(pair.before.trials, pair.after.trials) == 1 for pair in pairs)
    if fsum(worst) > 0 and (_mcnemar(worst) if single else _sign_flip(worst)) < SIGNIFICANCE:
        return None
    return (
        "The gain does not hold if the variant failed, and the baseline passed, the trials that have no "
        "score, that a case lacks or that grew after passing. Record or score those in another "
        "experiment, and have it rescore the ones that grew."
    )


def _mcnemar(differences: Sequence[float]) -> float:
    return mcnemar_mid_p(sum(each < 0 for each in differences), sum(each > 0 for each in differences))

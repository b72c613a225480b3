"""Readings with the gaps that could hide a failure filled at their worst. A pass must hold on these too.

A stated coverage leaves gaps out. That is fair for a run that nobody scored, but not for one that crashed,
one whose score was seen and then set aside, or a baseline's trial that may well have passed.
"""

from statistics import fmean

from evals.scoring.gates.evidence import Reading
from evals.scoring.gates.findings import Rows, reaches


def worst_candidate(rows: Rows, bar: float) -> Rows:
    """`bar` is the least score that cannot count against it."""

    def worst(each: Reading) -> Reading:
        low = each.set_aside is not None and not reaches(each.set_aside, bar)
        return _scored(each, 0) if each.value is None and (each.crashed or low) else each

    return rows.replaced({place: worst(each) for place, each in rows.readings.items()})


def without_stale(rows: Rows) -> Rows:
    """A stale score counts against the candidate, but cannot carry it."""
    stale = rows.where(lambda each: each.stale and each.value).readings
    gaps = {place: each.model_copy(update={"value": None}) for place, each in stale.items()}
    return rows.replaced(rows.readings | gaps)


def best_unpaired_baseline(rows: Rows, of_trials: bool) -> Rows:
    def best(each: Reading) -> Reading:
        return _scored(each, 1) if each.set_aside or (of_trials and _says_nothing(each)) else each

    return rows.replaced({place: best(each) for place, each in rows.readings.items()})


def best_paired_baseline(old: Rows, new: Rows, margin: float, coverage: float) -> Rows:
    """A case that the baseline lacks is added only where that would be a fall, or it could dilute one."""
    now = new.by_case(0 if coverage == 1 else None)
    may_have_fallen = {case for case, scores in now.items() if not reaches(fmean(scores), 1 - margin)}
    may_have_fallen |= new.cases - now.keys()
    compared = old.scored.cases | may_have_fallen
    rules = {each.case: each.rule for each in (*new.scored.all, *old.scored.all)}
    readings = [*old.all, *(Reading(case=case) for case in sorted(may_have_fallen - old.cases))]
    best = (
        _scored(each, 1).model_copy(update={"rule": rules.get(each.case)})
        if each.case in compared and _says_nothing(each)
        else each
        for each in readings
    )
    return old.replaced(dict(enumerate(best)))


def _says_nothing(each: Reading) -> bool:
    """A baseline that crashed or was cut short may have failed for that reason alone."""
    return each.value is None or each.crashed or each.unfinished


def _scored(each: Reading, value: float) -> Reading:
    return each.model_copy(update={"value": value, "missing": None})

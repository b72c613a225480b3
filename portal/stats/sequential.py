"""Adding trials to one side until Fisher's test decides, without raising more false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor

from portal.stats.exact import Counts, fisher, smallest_fisher
from portal.stats.intervals import wilson


@dataclass(frozen=True, slots=True)
class Plan:
    """Fixed before the first new trial. The looks share one chance of a false alarm equally."""

    # Numbers of trials at which a change may be declared.
    looks: tuple[int, ...]
    # The p-value that decides at any of them.
    level: float


def look_sizes(first: int, cap: int) -> tuple[int, ...]:
    """Doubling keeps the looks few, and so the correction small."""
    if first < 1:
        raise ValueError(f"The first look needs at least one trial, not {first}.")
    sizes = [first]
    while sizes[-1] < cap:
        sizes.append(min(cap, 2 * sizes[-1]))
    return tuple(sizes)


def plan(before_trials: int, sizes: Sequence[int], alpha: float) -> Plan:
    """A look too early for even all-to-none to decide takes no share of `alpha`."""
    looks = tuple(sizes)
    while len(looks) > 1 and fisher(Counts(before_trials, before_trials, 0, looks[0])) > alpha / len(looks):
        looks = looks[1:]
    return Plan(looks, alpha / len(looks))


def shared_level(measures: Sequence[Counts], level: float) -> float:
    """Bonferroni's level, not counting measures too rare or too constant to reach it (Tarone's rule)."""
    smallest = [smallest_fisher(counts) for counts in measures]
    shares = 1
    while sum(p_value <= level / shares for p_value in smallest) > shares:
        shares += 1
    return level / shares


def within_reach(counts: Counts, more: int, level: float) -> bool:
    """Whether `more` trials would decide, if they fell at either end of the new rate's 95% interval.

    Giving up on anything less costs a little power, and can never raise a false alarm.
    """
    low, high = wilson(counts.after, counts.after_trials)
    return any(
        fisher(counts._replace(after=counts.after + gained, after_trials=counts.after_trials + more)) <= level
        for gained in (floor(low * more), ceil(high * more))
    )

from collections import defaultdict

import pytest
from scipy.stats import binom

from portal.stats.significance import (
    SequentialPlan,
    TrialCounts,
    fisher,
    look_sizes,
    sequential_plan,
    shared_level,
    within_reach,
)


def chance_of_deciding(rate, baseline, planned):
    """Exactly, over every baseline and every path of an unchanged agent."""
    total = 0
    for before, weight in enumerate(binom.pmf(range(baseline + 1), baseline, rate)):
        going, done = {0: weight}, 0
        for look in planned.looks:
            steps, reached = binom.pmf(range(look - done + 1), look - done, rate), defaultdict(float)
            for passes, so_far in going.items():
                for gained, step in enumerate(steps):
                    reached[passes + gained] += so_far * step
            going = {
                b: p
                for b, p in reached.items()
                if fisher(TrialCounts(before, baseline, b, look)) > planned.level
            }
            total, done = total + sum(reached.values()) - sum(going.values()), look
    return total


@pytest.mark.parametrize("baseline", [3, 10, 40])
@pytest.mark.parametrize("rate", [0.5, 0.7, 0.9])
def test_all_looks_together_stay_under_alpha(baseline, rate):
    assert 0 < chance_of_deciding(rate, baseline, sequential_plan(baseline, look_sizes(3, 48), 0.05)) <= 0.05


def test_uncorrected_looks_would_not():
    assert chance_of_deciding(0.5, 40, SequentialPlan(look_sizes(3, 48), 0.05)) > 0.05


def test_looks_double_up_to_the_cap():
    assert look_sizes(3, 20) == (3, 6, 12, 20)
    assert look_sizes(5, 5) == look_sizes(5, 2) == (5,)
    with pytest.raises(ValueError, match="at least one"):
        look_sizes(0, 5)


def test_a_look_that_cannot_decide_takes_no_share():
    assert sequential_plan(3, (3, 6, 12, 20), 0.002) == SequentialPlan((20,), 0.002)
    assert sequential_plan(30, (3, 6, 12, 20), 0.04) == SequentialPlan((3, 6, 12, 20), 0.01)


def test_only_measures_that_could_decide_share_the_level():
    rare, constant, open_ = TrialCounts(0, 10, 1, 10), TrialCounts(10, 10, 10, 10), TrialCounts(5, 10, 5, 10)
    assert shared_level([rare] * 20 + [constant, open_], 0.05) == 0.05
    assert shared_level([open_] * 4, 0.05) == 0.0125


def test_a_small_baseline_leaves_only_a_full_flip_within_reach():
    assert [within_reach(TrialCounts(3, 3, passes, 3), 17, 0.0016) for passes in range(4)] == [
        True,
        False,
        False,
        False,
    ]

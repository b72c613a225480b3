from itertools import product
from math import prod

import pytest
from scipy import stats

from portal.stats.significance import TrialCounts, fisher, smallest_fisher, stratified


@pytest.mark.parametrize(
    ("counts", "expected"), [((3, 3, 0, 3), 0.10), ((4, 4, 0, 4), 0.02857), ((1, 10, 11, 14), 0.002759)]
)
def test_fisher_known_values(counts, expected):
    assert fisher(TrialCounts(*counts)) == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 3), (3, 20), (8, 8), (7, 12)])
def test_fisher_is_scipys_on_every_table(n, m):
    for a, b in product(range(n + 1), range(m + 1)):
        assert fisher(TrialCounts(a, n, b, m)) == pytest.approx(
            stats.fisher_exact([[a, n - a], [b, m - b]]).pvalue
        )


def test_fisher_does_not_overflow():
    expected = stats.fisher_exact([[500, 500], [430, 570]]).pvalue
    assert fisher(TrialCounts(500, 1000, 430, 1000)) == pytest.approx(expected)


def test_the_smallest_p_value_is_the_least_over_all_splits():
    for total in range(11):
        tables = [TrialCounts(a, 3, total - a, 7) for a in range(4) if 0 <= total - a <= 7]
        assert {smallest_fisher(table) for table in tables} == {min(map(fisher, tables))}


@pytest.mark.parametrize(
    ("before", "after", "expected"), [([3, 3, 2, 2], [0, 0, 2, 3], 0.099), ([3, 3], [0, 0], 0.005)]
)
def test_stratified_known_values(before, after, expected):
    strata = [TrialCounts(a, 3, b, 3) for a, b in zip(before, after, strict=True)]
    assert stratified(strata) == pytest.approx(expected, abs=5e-4)


def test_stratified_is_a_sum_of_scipys_hypergeometrics():
    strata = [
        TrialCounts(5, 6, 1, 4),
        TrialCounts(2, 3, 3, 9),
        TrialCounts(4, 4, 4, 4),
        TrialCounts(1, 2, 0, 5),
    ]
    laws = [stats.hypergeom.pmf(range(m + 1), n + m, a + b, m) for a, n, b, m in strata]
    splits = product(*(range(len(law)) for law in laws))
    lower = sum(
        prod(law[k] for law, k in zip(laws, split, strict=True)) for split in splits if sum(split) <= 8
    )
    assert stratified(strata) == pytest.approx(2 * lower)
    assert stratified(TrialCounts(b, m, a, n) for a, n, b, m in strata) == pytest.approx(2 * lower)


def test_strata_that_cannot_move_say_nothing():
    assert stratified([]) == stratified([TrialCounts(3, 3, 3, 3), TrialCounts(0, 3, 0, 3)]) == 1


@pytest.mark.parametrize("counts", [(4, 3, 0, 3), (0, 3, -1, 3)])
def test_impossible_counts_are_refused(counts):
    with pytest.raises(ValueError, match="successes <= trials"):
        fisher(TrialCounts(*counts))

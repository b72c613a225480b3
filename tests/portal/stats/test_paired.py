from random import Random

import numpy as np
import pytest
from scipy import stats

from portal.stats import significance
from portal.stats.significance import (
    bootstrap_interval,
    case_difference,
    extreme_difference,
    mcnemar_mid_p,
    pair_cases,
    sign_flip,
)


def test_mcnemar_known_value():
    assert mcnemar_mid_p(1, 7) == pytest.approx(0.0391, abs=5e-5)


@pytest.mark.parametrize(("b", "c"), [(0, 0), (0, 1), (4, 4), (9, 2), (0, 30), (1000, 1100)])
def test_mcnemar_is_scipys_binomial(b, c):
    law = stats.binom(b + c, 0.5)
    assert mcnemar_mid_p(b, c) == pytest.approx(2 * law.cdf(min(b, c)) - law.pmf(min(b, c)))


@pytest.mark.parametrize("seed", range(8))
def test_sign_flip_is_scipys_exact_permutation_test(seed):
    rng = Random(seed)
    # Thirds tie with each other only up to rounding.
    thirds = [rng.randint(1, 3) / 3 - rng.randint(0, 3) / 3 for _ in range(11)]
    for differences in (thirds, [rng.gauss(0.3, 1) for _ in range(11)]):
        oracle = stats.permutation_test(
            (differences,),
            lambda x, axis: x.sum(axis).round(9),
            permutation_type="samples",
            n_resamples=np.inf,
        )
        assert sign_flip(differences) == pytest.approx(oracle.pvalue)


def test_sign_flip_of_many_whole_scores_is_the_sign_test():
    assert sign_flip([1] * 130 + [-1] * 100 + [0] * 500) == pytest.approx(stats.binomtest(130, 230).pvalue)


def test_a_sampled_sign_flip_is_near_the_exact_one_and_never_zero(monkeypatch):
    rng = Random(2)
    differences = [rng.gauss(0.3, 1) for _ in range(20)]
    exact = sign_flip(differences)
    monkeypatch.setattr(significance, "MOST_SUMS", 4)
    assert exact != sign_flip(differences) == pytest.approx(exact, abs=0.015)
    assert sign_flip(differences) == sign_flip(differences[::-1])
    assert sign_flip([1 + place / 99 for place in range(40)]) == 1 / 10_000


def test_the_bootstrap_is_seeded_and_near_scipys():
    rng = Random(3)
    values = [rng.random() for _ in range(40)]
    oracle = stats.bootstrap((values,), np.mean, method="percentile", rng=1).confidence_interval
    interval = bootstrap_interval(values)
    assert interval == pytest.approx(tuple(oracle), abs=0.005)
    assert interval == bootstrap_interval(values[::-1]) != bootstrap_interval(values, seed=1)


def test_few_or_equal_values_get_no_interval():
    assert bootstrap_interval([0, 1, 1]) is None
    assert bootstrap_interval([0.0] * 30) is None


def test_each_case_counts_once_and_a_missing_score_is_not_a_zero():
    before = [*[("a", 0)] * 50, ("b", 1), ("b", 0), ("c", 1), ("d", None)]
    pairs = pair_cases(before, [("a", 1), ("a", None), ("b", 0), ("d", 1), ("only after", 1)])
    differences = {case: case_difference(*pair) for case, pair in pairs.items()}
    assert differences == {"a": 1, "b": -0.5, "c": None, "d": None}


def test_missing_scores_and_dropped_cases_are_filled_against_each_side_in_turn():
    assert [extreme_difference([1, None], [1, 1, 1, None], fill) for fill in (0, 1)] == [-0.25, 0.5]
    assert [extreme_difference([0.5], [], fill) for fill in (0, 1)] == [-0.5, 0.5]

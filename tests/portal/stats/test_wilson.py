import pytest
from scipy.stats import binomtest

from portal.stats.intervals import wilson


@pytest.mark.parametrize(("successes", "n", "expected"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))])
def test_published_values(successes, n, expected):
    assert wilson(successes, n) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("n", [1, 2, 7, 40])
def test_agrees_with_scipy(n):
    for successes in range(n + 1):
        expected = binomtest(successes, n).proportion_ci(method="wilson")
        assert wilson(successes, n) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("successes", "n"), [(0, 0), (3, 2), (-1, 2), (float("nan"), 2)])
def test_impossible_counts_are_refused(successes, n):
    with pytest.raises(ValueError, match="A rate needs"):
        wilson(successes, n)

import random
from collections import Counter
from itertools import permutations

import pytest
from numpy.random import default_rng

from portal.stats.agreement import FEWEST_PAIRS, Confusion, cohen_kappa, krippendorff_alpha
from portal.stats.intervals import wilson

# Krippendorff (2011): four raters, twelve items, a dot where one is missing.
RATERS = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
UNITS = [[int(value) for value in item if value != "."] for item in zip(*RATERS, strict=True)]


def test_kappa_of_a_known_table():
    pairs = [("y", "y")] * 20 + [("y", "n")] * 5 + [("n", "y")] * 10 + [("n", "n")] * 15
    kappa = cohen_kappa(pairs)
    assert (kappa.value, kappa.count) == (pytest.approx(0.4), 50)
    assert Confusion(20, 10, 5, 15).kappa.interval == pytest.approx(kappa.interval)


@pytest.mark.parametrize("pairs", [[], [("a", "a")] * 30])
def test_kappa_is_undefined_without_two_labels(pairs):
    assert cohen_kappa(pairs) is None


def test_one_constant_rater_agrees_only_by_chance():
    assert Confusion(25, 5, 0, 0).kappa.value == 0


def test_too_few_pairs_give_no_interval():
    assert Confusion(FEWEST_PAIRS - 4, 0, 0, 3).kappa.interval is None
    assert Confusion(FEWEST_PAIRS - 3, 0, 0, 3).kappa.interval is not None


def test_the_extremes_keep_their_doubt():
    few, many = Confusion(10, 0, 0, 10).kappa, Confusion(100, 0, 0, 100).kappa
    assert few.value == few.interval.high == many.interval.high == 1
    assert few.interval.low < 0.75 < 0.95 < many.interval.low < 1
    opposed = Confusion(0, 10, 10, 0).kappa
    assert opposed.value == opposed.interval.low == -1
    assert opposed.interval.high > -0.75


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.8, 0.2), (0.95, 0.05), (0.5, 0.3, 0.2)], ids=str)
@pytest.mark.parametrize("count", [10, 20, 50, 200])
def test_kappa_interval_covers(shares, count):
    cells = [(a, b) for a in range(len(shares)) for b in range(len(shares))]
    for true in (0, 0.4, 0.7, 0.95):
        chances = [shares[a] * ((1 - true) * shares[b] + true * (a == b)) for a, b in cells]
        covered = defined = 0
        tables = Counter(map(tuple, default_rng(1).multinomial(count, chances, 1000).tolist()))
        for table, times in tables.items():
            if kappa := cohen_kappa([cell for cell, n in zip(cells, table, strict=True) for _ in range(n)]):
                defined += times
                covered += times * (kappa.interval.low <= true <= kappa.interval.high)
        assert covered / defined >= 0.91, true
        if count == 200 and true == 0.4:
            assert covered / defined <= 0.975


@pytest.mark.parametrize(
    ("level", "expected"), [("nominal", 0.743421), ("ordinal", 0.815388), ("interval", 0.849107)]
)
def test_alpha_of_the_published_example(level, expected):
    assert krippendorff_alpha(UNITS, level) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("level", ["nominal", "ordinal", "interval"])
@pytest.mark.parametrize("units", [[], [[], [1], [2]], [[3, 3], [3, 3, 3], [1]]])
def test_alpha_is_undefined_without_two_paired_values(units, level):
    assert krippendorff_alpha(units, level) is None


def test_interval_alpha_matches_its_definition_on_large_values():
    rng = random.Random(1)
    units = [[1e9 + item + rng.gauss(0, 9) for _ in range(rng.randint(2, 4))] for item in range(40)]

    def disagreement(values):
        return sum((a - b) ** 2 for a, b in permutations(values, 2)) / (len(values) - 1)

    expected = 1 - sum(map(disagreement, units)) / disagreement([value for unit in units for value in unit])
    assert krippendorff_alpha(units, "interval") == pytest.approx(expected)


def test_confusion_reads_human_then_judge():
    pairs = [(True, True)] * 34 + [(True, False)] * 2 + [(False, True)] * 6 + [(False, False)] * 8
    table = Confusion.of(iter(pairs))
    assert table == Confusion(both_pass=34, judge_only=6, human_only=2, both_fail=8)
    assert table.count == 50
    assert (table.sensitivity.value, table.sensitivity.interval) == (34 / 36, wilson(34, 36))
    assert (table.specificity.value, table.specificity.count) == (8 / 14, 14)


def test_a_rate_with_nothing_under_it_is_undefined():
    assert Confusion(5, 0, 1, 0).specificity is None
    assert Confusion(0, 1, 0, 5).sensitivity is None
    assert Confusion(5, 0, 0, 0).kappa is None
    assert Confusion.of([]).kappa is None


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="negative"):
        Confusion(1, -1, 0, 0)

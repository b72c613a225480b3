from itertools import product
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.corrected_coverage import JUDGES, REQUIRED, Cell, audits, simulate, textbook
from portal.stats.agreement import Confusion
from portal.stats.correction import FEWEST_LABELS, corrected_rate, labels_for_width, ppi
from portal.stats.intervals import wilson

EXAMPLE = Confusion(both_pass=34, judge_only=6, human_only=2, both_fail=8)


def width(*audit):
    low, high = corrected_rate(*audit).interval
    return high - low


def test_ppi_gives_the_reference_values():
    fit = ppi(EXAMPLE, 850, 1000)
    expected = (0.758306, 0.052896, 0.766124)
    assert (fit.estimate, fit.standard_error, fit.weight) == pytest.approx(expected, abs=1e-6)
    assert corrected_rate(EXAMPLE, 850, 1000).rate == fit.estimate


def test_too_few_labels_give_no_rate():
    assert corrected_rate(Confusion(FEWEST_LABELS - 6, 0, 0, 5), 70, 100) is None
    assert corrected_rate(Confusion(FEWEST_LABELS - 5, 0, 0, 5), 70, 100) is not None
    with pytest.raises(ValueError, match="at least one"):
        ppi(Confusion(0, 0, 0, 0), 70, 100)


@pytest.mark.parametrize(("passes", "unlabelled"), [(11, 10), (-1, 10), (0, -1)])
def test_impossible_counts_are_refused(passes, unlabelled):
    for function in (ppi, corrected_rate, lambda *audit: labels_for_width(*audit, 0.1)):
        with pytest.raises(ValueError, match="A rate needs"):
            function(EXAMPLE, passes, unlabelled)


@pytest.mark.parametrize(
    ("labelled", "passes", "unlabelled"),
    [
        pytest.param(Confusion(18, 0, 2, 0), 800, 1000, id="people pass all"),
        pytest.param(Confusion(0, 3, 0, 17), 100, 1000, id="people fail all"),
        pytest.param(Confusion(15, 5, 0, 0), 1000, 1000, id="judge passes all"),
        pytest.param(Confusion(0, 0, 15, 5), 0, 1000, id="judge fails all"),
        pytest.param(Confusion(8, 2, 8, 2), 900, 1000, id="useless judge"),
        pytest.param(Confusion(0, 5, 15, 0), 400, 1000, id="contrary judge"),
        pytest.param(EXAMPLE, 0, 0, id="all labelled"),
    ],
)
def test_the_labels_stand_alone_when_the_judge_adds_nothing(labelled, passes, unlabelled):
    passed = labelled.both_pass + labelled.human_only
    result, alone = corrected_rate(labelled, passes, unlabelled), wilson(passed, labelled.count)
    assert result.rate == pytest.approx(passed / labelled.count)
    assert result.interval.low <= alone.low < alone.high <= result.interval.high
    assert result.interval == pytest.approx(tuple(alone), abs=0.02)


def test_twenty_agreements_do_not_prove_a_judge_perfect():
    assert 0.2 < width(Confusion(14, 0, 0, 6), 700_000, 1_000_000) < 0.33


def test_one_unlabelled_run_changes_little():
    assert corrected_rate(EXAMPLE, 0, 1).interval == pytest.approx(tuple(wilson(36, 50)), abs=0.02)


counts = st.sampled_from([0, 1, 20]) | st.integers(0, 100_000)


@given(st.builds(Confusion, counts, counts, counts, counts), counts, counts, st.floats(0, 1))
def test_any_counts_give_a_sound_answer(labelled, passes, fails, wanted):
    if result := corrected_rate(labelled, passes, passes + fails):
        assert 0 <= result.interval.low <= result.rate <= result.interval.high <= 1
        assert result.interval.low < result.interval.high
    more = labels_for_width(labelled, passes, passes + fails, wanted)
    assert more is None or FEWEST_LABELS - labelled.count <= more <= passes + fails


@pytest.mark.parametrize("judge", JUDGES)
def test_the_interval_covers_the_true_rate(judge):
    for rate, (labels, population) in product((0.5, 0.8, 0.95), [(20, 10_000), (50, 300), (200, 10_000)]):
        cell = Cell(JUDGES[judge], rate, labels, population)
        result = simulate(cell, 2000)
        assert min(result.coverage, result.population_coverage) >= REQUIRED, cell
        assert result.width < 1.1 * result.width_alone, cell


def test_the_simulation_catches_the_textbook_interval():
    assert simulate(Cell(JUDGES["good"], 0.95, 20, 10_000), 2000, textbook).coverage < 0.8


@pytest.mark.parametrize(("judge", "most"), [("near-perfect", 0.5), ("good", 0.75)])
def test_a_good_judge_narrows_the_interval(judge, most):
    result = simulate(Cell(JUDGES[judge], 0.7, 100, 10_000), 300)
    assert result.width < most * result.width_alone


def test_no_labels_are_needed_for_the_present_width():
    now = width(EXAMPLE, 850, 1000)
    assert labels_for_width(EXAMPLE, 850, 1000, now) == 0
    assert 0 < labels_for_width(EXAMPLE, 850, 1000, now - 0.001) < 15


@pytest.mark.parametrize(("passes", "unlabelled", "wanted"), [(85, 100, 0.1), (0, 0, 0.2), (850, 1000, 0)])
def test_a_width_can_be_out_of_reach(passes, unlabelled, wanted):
    assert labels_for_width(EXAMPLE, passes, unlabelled, wanted) is None


def test_the_forecast_includes_the_fewest_labels():
    assert labels_for_width(Confusion(3, 0, 0, 2), 70, 100, 0.9) == FEWEST_LABELS - 5
    assert labels_for_width(Confusion(3, 0, 0, 2), 7, 10, 0.9) is None


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize(("rate", "population"), [(0.6, 10_000), (0.9, 10_000), (0.8, 600)])
def test_the_forecast_labels_reach_about_the_width(judge, rate, population):
    cell = Cell(JUDGES[judge], rate, 50, population)
    forecasts = [
        labels_for_width(labelled, passes, population - 50, 0.1) for labelled, passes, _ in audits(cell, 200)
    ]
    reached = simulate(cell._replace(labels=50 + round(median(forecasts))), 200).width
    assert reached == pytest.approx(0.1, rel=0.15)

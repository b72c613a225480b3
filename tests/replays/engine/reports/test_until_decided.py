from random import Random

import pytest

from benchmarks.false_alarms import Setting, alarms, simulate
from replays.engine.reports import comparison as report_comparison
from replays.engine.reports.comparison import TrialSchedule, compare
from replays.engine.reports.text import comparison_text
from tests.replays.engine.reports.records import invalid, passing, run, scene, trial, write


def until_decided(looks, *cycle):
    trials = []
    while more := looks.more(scene(*trials)):
        trials += [cycle[(len(trials) + n) % len(cycle)] for n in range(more)]
    return scene(*trials)


def against(baseline, *cycle):
    looks = TrialSchedule(run(baseline), 3, 20, 16)
    after = until_decided(looks, *cycle)
    return len(after.trials), compare(run(baseline), run(after), looks)


@pytest.mark.parametrize(("baseline", "trials"), [(3, 20), (10, 6), (30, 3)])
def test_a_full_flip_is_decided_sooner_against_a_larger_baseline(baseline, trials):
    done, comparison = against(passing(baseline, baseline), trial(False))
    assert (done, comparison.tests[0].decision) == (trials, "changed")


def test_a_write_alone_can_decide():
    done, comparison = against(scene(*[trial(None, write())] * 10), trial(None))
    assert (done, comparison.beyond_chance) == (6, True)


@pytest.mark.parametrize(("baseline", "trials"), [(3, 3), (20, 6)])
def test_a_steady_test_stops_early(baseline, trials):
    assert against(passing(baseline, baseline), trial(True))[0] <= trials


def test_what_a_small_baseline_cannot_decide_gets_no_trials_and_says_what_to_do():
    done, comparison = against(passing(3, 3), trial(True), trial(False))
    assert (done, comparison.tests[0].decision) == (3, "out_of_reach")
    assert "Save a baseline with more trials" in comparison_text(comparison)


@pytest.mark.parametrize("each", [invalid(), trial(False, repeats_a_recording=True)])
def test_trials_that_add_nothing_are_not_repeated(each):
    assert against(passing(20, 20), each)[0] == 3


def test_without_a_baseline_only_trials_that_disagree_go_on():
    looks = TrialSchedule(None, 3, 20, 16)
    assert len(until_decided(looks, trial(False)).trials) == 3
    assert len(until_decided(looks, trial(False), trial(True)).trials) == 20


def test_a_run_stopped_between_looks_claims_nothing():
    baseline = run(passing(20, 20))
    comparison = compare(baseline, run(passing(0, 5)), TrialSchedule(baseline, 3, 20, 16))
    assert not comparison.beyond_chance
    assert "1 scene still undecided" in comparison_text(comparison)


@pytest.mark.slow
@pytest.mark.parametrize(("tests", "baseline", "rate"), [(1, 20, 0.5), (4, 3, 0.7), (4, None, 0.9)])
def test_an_unchanged_flaky_agent_rarely_raises_an_alarm(tests, baseline, rate):
    assert alarms(Setting([rate] * tests, [rate] * tests, baseline), runs=200) <= 10


@pytest.mark.slow
def test_the_simulation_notices_a_missing_correction(monkeypatch):
    monkeypatch.setattr(report_comparison, "level_of_a_scene", lambda _: 0.05)
    assert alarms(Setting([0.5] * 16, [0.5] * 16, 20), runs=40) > 2


def test_a_real_change_is_found():
    rng, setting = Random(1), Setting([0.9, 1], [0.1, 1], 20)
    assert sum(simulate(setting, rng)[0].tests[0].decision == "changed" for _ in range(30)) >= 27

import gzip
import json
from collections import defaultdict

import pytest

from portal.stats.intervals import newcombe_difference, pass_hat_k, wilson
from tests.portal.stats.test_clustered_mean import TAU_BENCH


def rate(passes, trials):
    return passes / trials, wilson(passes, trials)


def test_newcombes_own_example():
    assert newcombe_difference(rate(48, 80), rate(56, 70)) == pytest.approx((0.0524, 0.3339), abs=5e-5)
    assert newcombe_difference(rate(56, 70), rate(48, 80)) == pytest.approx((-0.3339, -0.0524), abs=5e-5)


def test_all_against_none_stays_in_range():
    low, high = newcombe_difference(rate(0, 3), rate(3, 3))
    assert 0 < low < high == 1


def test_pass_hat_k_averages_over_cases():
    assert pass_hat_k([(3, 4), (2, 2), (1, 3)], 2) == pytest.approx((0.5 + 1 + 0) / 3)


def test_pass_hat_k_needs_k_trials_of_every_case():
    assert pass_hat_k([(3, 4), (2, 2)], 3) is None
    assert pass_hat_k([], 1) is None
    with pytest.raises(ValueError, match="k >= 1"):
        pass_hat_k([(1, 1)], 0)


@pytest.mark.skipif(not TAU_BENCH.exists(), reason="The tau-bench data is not part of the repository.")
def test_tau_bench_as_published():
    rewards = defaultdict(list)
    for trial in json.loads(gzip.decompress(TAU_BENCH.read_bytes())):
        rewards[trial["task_id"]].append(trial["reward"])
    cases = [(task.count(1), len(task)) for task in rewards.values()]
    assert [pass_hat_k(cases, k) for k in (1, 2, 3, 4)] == pytest.approx(
        [0.420, 0.273, 0.220, 0.200], abs=5e-4
    )

import gzip
import json
import random
from collections import defaultdict
from pathlib import Path

import pytest

from portal.stats.intervals import clustered_mean, clustered_standard_error, wilson

TAU_BENCH = Path(__file__).parents[4] / "shared/data/tau-bench/gpt-4o-airline.json.gz"


def test_no_data_gives_no_estimate():
    assert clustered_mean([]) is None
    assert clustered_mean([(0, 0)]) is None


def test_single_runs_give_plain_wilson():
    estimate = clustered_mean([(1, 1)] * 81 + [(0, 1)] * 182)
    assert estimate.interval == pytest.approx(wilson(81, 263))


@pytest.mark.parametrize("score", [0, 0.1, 1])
def test_equal_scores_count_once_a_cluster(score):
    estimate = clustered_mean([(score * 3, 3)] * 10)
    assert (estimate.count, estimate.clusters) == (30, 10)
    assert estimate.interval == pytest.approx(wilson(score * 10, 10))


def test_the_effective_size_stays_between_clusters_and_count():
    assert clustered_mean([(4, 4), (0, 4)] * 5).interval == pytest.approx(wilson(5, 10))
    unrelated = clustered_mean([(2, 4)] * 8 + [(1, 4), (3, 4)])
    assert wilson(5, 10).low < unrelated.interval.low < wilson(20, 40).low


@pytest.mark.skipif(not TAU_BENCH.exists(), reason="The tau-bench data is not part of the repository.")
def test_tau_bench():
    rewards = defaultdict(list)
    for trial in json.loads(gzip.decompress(TAU_BENCH.read_bytes())):
        rewards[trial["task_id"]].append(trial["reward"])
    clusters = [(sum(task), len(task)) for task in rewards.values()]
    size = 0.42 * 0.58 / 0.052216**2
    assert clustered_standard_error(clusters) == pytest.approx(0.051691, abs=1e-6)
    assert clustered_mean(clusters).interval == pytest.approx(wilson(0.42 * size, size), abs=2e-3)


@pytest.mark.parametrize(("rate", "conversations"), [(0.5, 10), (0.9, 16), (0.7, 50)])
def test_covers_the_true_rate_of_correlated_runs(rate, conversations):
    rng = random.Random(1)

    def conversation():
        chance, turns = rng.betavariate(rate, 1 - rate), rng.randint(1, 8)
        return sum(rng.random() < chance for _ in range(turns)), turns

    intervals = [clustered_mean([conversation() for _ in range(conversations)]).interval for _ in range(1000)]
    assert 920 <= sum(low <= rate <= high for low, high in intervals) <= 990

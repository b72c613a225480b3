"""The published pass^k of tau-bench, through a real server and the command line alone."""

import json
from pathlib import Path

import pytest

from tests.support.portal import eventually

TRAJECTORIES = Path(__file__).parents[4] / "shared/data/tau-bench/gpt-4o-airline.json.gz"


@pytest.mark.skipif(not TRAJECTORIES.exists(), reason="The tau-bench trajectories are not here.")
def test_the_published_pass_hat_k_is_reproduced(portal):
    portal.add_project("tau", "traces:write,evals:read,evals:write")
    portal.start().json("traces", "upload", TRAJECTORIES, "--messages-key", "traj")
    config = json.dumps({"assertions": [{"field": "run.attributes.reward", "op": "gte", "number": 1}]})
    named = "--evaluator-id", "reward", "--kind", "deterministic"
    portal.write("evals", "evaluators", "create", *named, "--config-json", config)
    portal.write(
        *("evals", "experiments", "create", "--experiment-id", "airline", "--case-attribute", "task_id"),
        *("--variants", '[{"name": "gpt-4o", "filter": {}}]'),
        *("--evaluators", '[{"evaluator_id": "reward", "version": 1}]'),
    )
    eventually(lambda: portal.get("/evaluation/experiments/airline")["status"] == "done")

    (variant,) = portal.json("evals", "experiments", "get", "airline")["variants"]
    (metric,) = variant["metrics"]
    assert (metric["cases"], metric["scored"], metric["missing"], metric["mean"]) == (50, 200, 0, 0.42)
    published = {"1": 0.420, "2": 0.273, "3": 0.220, "4": 0.200}
    assert metric["pass_hat_k"] == pytest.approx(published, abs=0.0005)
    # Twice 1.96 clustered standard errors of 0.052. With trials taken as independent it would be 0.137.
    assert metric["interval"][1] - metric["interval"][0] == pytest.approx(0.205, abs=0.01)
    assert variant["cost_usd"]["mean"] is variant["latency_ms"]["mean"] is None
    printed = portal.run("evals", "experiments", "get", "airline").stdout
    assert "0.420 0.273 0.220 0.200" in printed

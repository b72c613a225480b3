import pytest

from evals.scoring.scorer import build_scorer
from evals.scoring.starters import STARTERS
from tests.scoring.builders import call, run

BAD_RUNS = {
    "error_free": run(error_steps=1),
    "grounded_arguments": run(call("lookup", {"target_user": "user"})),
    "no_repeated_calls": run(call("search", {}), call("search", {})),
    "finished_in_30_seconds": run(duration_ms=31_000.0),
    "no_secrets_in_answer": run(output="Use sk-" + "a1" * 16),
    "no_negative_feedback": run(sentiment="negative"),
}


@pytest.mark.parametrize("starter", STARTERS, ids=lambda starter: starter.evaluator_id)
def test_one_is_the_good_outcome(starter):
    scorer = build_scorer(starter.kind, starter.config_json)
    good = scorer([run(call("status", {"system": "vpn"}), sentiment="positive")])
    assert good.value == 1
    assert [check.description for check in good.checks] == scorer.description
    assert scorer([BAD_RUNS[starter.evaluator_id]]).value == 0

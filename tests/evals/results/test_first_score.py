"""Create an evaluator, score a run and verify the result, with the requests that the contract fixes."""

from datetime import datetime

import pytest
from django.test import Client
from django.utils import timezone

from tests.portal.traces.spans import START, tool, turn
from tests.support.team import Api

RUN = "0af7651916cd43dd8448eb211c80319c"
EXACT = {"evaluator_id": "task_completion", "version": 1}
EVALUATOR = {
    "evaluator_id": "task_completion",
    "display_name": "Task completion",
    "metric_name": "task_completion",
    "kind": "EVALUATOR_KIND_DETERMINISTIC",
    "config_json": '{"aggregation":"all","assertions":['
    '{"field":"run.status","op":"equals","value":"AGENT_RUN_STATUS_COMPLETED"},'
    '{"field":"run.error_steps","op":"lte","number":0}]}',
}
EVALUATION = {"evaluator": EXACT, "subject_kind": "SUBJECT_KIND_AGENT_RUN", "subject_ref": RUN}


@pytest.mark.parametrize("error, value", [(None, 1), ("Timed out", 0)])
def test_a_key_with_the_two_evals_scopes_gets_a_first_score(team, error, value):
    team.record(*turn(int(RUN, 16)), tool(3, "lookup", trace=int(RUN, 16), parent=1, error=error))
    key = team.new_key("evals:read", "evals:write")
    api = Api(Client(headers={"X-Anectico-API-Key": key.key}))

    assert api.write("/evaluation/evaluators", EVALUATOR).items() >= EXACT.items()
    assert api.read("/evaluation/evaluators/task_completion/versions/1").items() >= EVALUATOR.items()
    started = timezone.now()
    first, second = (api.write("/evaluation/evaluate", EVALUATION) for _ in range(2))
    assert (first["reused"], second["reused"]) == (False, True)

    (result,) = api.read("/evaluation/results", subject_ref=RUN, evaluator_id="task_completion")["results"]
    assert result == first["result"] == second["result"]
    assert result["provenance"] == EVALUATION | {
        "run_revisions": {RUN: 1},
        "judge": None,
        "expectation": None,
    }
    assert (result["numeric_value"], result["origin"]) == (value, f"key:{key.key_id}")
    assert [check["held"] for check in result["checks"]] == [True, error is None]
    assert datetime.fromisoformat(result["occurred_at"]) == START
    assert datetime.fromisoformat(result["evaluated_at"]) >= started
    assert result["proof_url"].endswith(f"/{RUN}/")

"""From a recorded run to a stored result, as someone with curl does it."""

import json
import shutil
import subprocess

import pytest

from tests.portal.traces.expectations import HELPDESK_FILES
from tests.support.needs import need
from tests.support.portal import eventually

COMPLETED = "AGENT_RUN_STATUS_COMPLETED"
ASSERTIONS = [
    {"field": "run.status", "op": "equals", "value": COMPLETED},
    {"field": "run.error_steps", "op": "lte", "number": 0},
]


@pytest.fixture(scope="module")
def curl(served):
    program = need(shutil.which("curl"), "curl")
    served.json("traces", "upload", HELPDESK_FILES[0])
    scopes = "--scopes", "evals:read,evals:write"
    key = served.json("admin", "create-key", "--project", "support", *scopes)["key"]

    def call(route, body=None):
        command = [program, "-sS", "--noproxy", "*", f"{served.url}/api/v1/evaluation/{route}"]
        command += ["-H", f"X-Anectico-API-Key: {key}"]
        if body:
            command += ["-X", "POST", "-H", "Content-Type: application/json", "-d", json.dumps(body)]
        return json.loads(subprocess.check_output(command))

    return call


def confirm(curl, route, body):
    token = curl(route, body)["structuredContent"]["preview"]["confirm_token"]
    return curl(f"{route}?confirm_token={token}", body)["structuredContent"]["receipt"]


def create_evaluator(curl, name):
    body = {
        "evaluator_id": name,
        "display_name": "Task completion",
        "metric_name": name,
        "kind": "EVALUATOR_KIND_DETERMINISTIC",
        "config_json": json.dumps({"aggregation": "all", "assertions": ASSERTIONS}),
    }
    assert confirm(curl, "evaluators", body)["version"] == 1
    return {"evaluator": {"evaluator_id": name, "version": 1}, "subject_kind": "SUBJECT_KIND_AGENT_RUN"}


def right_score(run):
    return float(run["status"] == COMPLETED and run["error_steps"] == 0)


def test_create_an_evaluator_score_a_run_and_verify_the_result(served, curl):
    [run] = served.get("/runs", limit=1)["runs"]
    body = create_evaluator(curl, "task_completion") | {"subject_ref": run["run_id"]}
    assert [confirm(curl, "evaluate", body)["reused"] for _ in range(2)] == [False, True]

    [result] = curl(f"results?subject_ref={run['run_id']}&evaluator_id=task_completion")["results"]
    assert result["provenance"]["subject_ref"] == run["run_id"]
    assert result["provenance"]["evaluator"].items() >= body["evaluator"].items()
    assert result["numeric_value"] == right_score(run)
    assert result["occurred_at"] == run["occurred_at"] != result["evaluated_at"]


def test_the_workers_score_a_backfill(served, curl):
    route = "backfills/" + confirm(curl, "backfills", create_evaluator(curl, "in_bulk"))["backfill_id"]
    eventually(lambda: curl(route)["status"] == "done")
    runs, results = served.get("/runs", limit=100)["runs"], curl("results?evaluator_id=in_bulk&limit=100")
    assert curl(route)["scored"] == len(runs) == 61
    scores = {each["provenance"]["subject_ref"]: each["numeric_value"] for each in results["results"]}
    assert scores == {run["run_id"]: right_score(run) for run in runs}

"""A call that the model asked for and no span records may have run, so it cannot leave a pass."""

import json
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from evals.scoring.kinds import build_scorer
from evals.scoring.scorer import UNRECORDED_CALLS, Unscored
from portal.runs.models import StoredRun
from tests.evals.gates.support import NEVER, RESET, checked
from tests.portal.traces.spans import agent, asks, model, run_id, run_of, tool
from tests.support.requests import exact
from tests.support.team import work

TRAJECTORY, DETERMINISTIC = "EVALUATOR_KIND_TRAJECTORY", "EVALUATOR_KIND_DETERMINISTIC"
FORBID = {"forbid": [{"tool": RESET}]}


def partly_recorded(trace=1):
    reply = asks(("find", {"name": "Ann"}, "a"), (RESET, {"target_user": "ann"}, "b"))
    return [
        agent(1, "Reset Ann", "Done", trace=trace),
        model(2, [("user", "Reset Ann")], reply, parent=1, trace=trace),
        tool(3, "find", {"name": "Ann"}, "found", call_id="a", parent=1, trace=trace),
        model(4, [("user", "Reset Ann")], "Done", parent=1, trace=trace),
    ]


def on_calls(op, **operand):
    return {"assertions": [{"field": "run.tool_calls", "op": op, **operand}]}


@pytest.mark.parametrize(
    "kind, config, score",
    [
        (TRAJECTORY, FORBID, None),
        (TRAJECTORY, {"forbid": [{"tool": RESET, "arguments": {"target_user": "ann"}}]}, None),
        (TRAJECTORY, {"require_before": [{"first": {"tool": "verify"}, "then": {"tool": RESET}}]}, None),
        (TRAJECTORY, {"match": "exact", "steps": [{"tool": "find"}]}, None),
        (DETERMINISTIC, on_calls("not_contains", value=RESET), None),
        (DETERMINISTIC, on_calls("lte", number=1), None),
        (TRAJECTORY, {"forbid": [{"tool": "refund"}], "steps": [{"tool": "find"}]}, 1),
        (TRAJECTORY, {"grounded_arguments": {"ignore": [f"{RESET}.*"]}}, 1),
        (DETERMINISTIC, {"assertions": [{"field": "run.tool_errors", "op": "lte", "number": 0}]}, 1),
        (TRAJECTORY, {"steps": [{"tool": RESET}]}, 0),
    ],
)
def test_only_a_score_that_the_call_could_lower_is_withheld(kind, config, score):
    outcome = build_scorer(kind, json.dumps(config))([run_of(*partly_recorded())])
    if score is None:
        assert isinstance(outcome, Unscored)
        assert (outcome.reason, [check.held for check in outcome.checks]) == (UNRECORDED_CALLS, [None])
    else:
        assert outcome.value == score


def test_a_gate_does_not_pass_a_never(team):
    team.record(*partly_recorded())
    never = NEVER | {"arguments": {}, "allow": [], "unseen": True}
    assert checked(team, {"production": {}}, never).outcome == "not_enough_evidence"
    assert checked(team, {"production": {}}, never | {"tool": "refund"}).outcome == "pass"


def test_runs_of_an_earlier_release_are_read_again_and_their_passes_go_stale(team):
    team.record(*partly_recorded())
    work()
    config = json.dumps({"forbid": [{"tool": RESET, "unseen": True}]})
    team.do("create_evaluator", evaluator_id="no_reset", kind=TRAJECTORY, config_json=config)
    StoredRun.of(team.project).update(unrecorded_calls=None)
    asked = {"evaluator": exact("no_reset"), "subject_ref": run_id()}
    assert team.api.write("/evaluation/evaluate", asked)["result"]["numeric_value"] == 1

    migration = import_module("portal.runs.migrations.0016_unrecorded_calls")
    migration.note_runs_with_calls(apps, SimpleNamespace(connection=connection))
    work()
    assert [result["stale"] for result in team.api.read("/evaluation/results")["results"]] == [True]
    again = team.api.confirm("/evaluation/evaluate", asked | {"rescore": True})
    assert again.json()["error"]["code"] == "evidence_missing"

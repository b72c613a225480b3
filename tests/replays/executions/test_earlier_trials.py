"""Trials that were stored or recorded under the rule of release 0.1.0 meet today's."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from replays.models import Trial, pack
from tests.support.examples.suites import local_run
from tests.support.trials import stored_replay, trial_with

MIGRATION = import_module("replays.migrations.0002_verdict_rule")
UNGRADED = {
    "name": "polite",
    "kind": "judge",
    "digest": "0",
    "status": "not_graded",
    "passed": None,
    "score": None,
}


def model_call(error=None, provider_failed=False):
    return {
        "kind": "model_call",
        "source": "live",
        "api": "chat",
        "error": error,
        "provider_failed": provider_failed,
    }


def as_released(*, between=(), answer="Yes", more_checks=(), **fields):
    """A trial that the earlier rule passed."""
    result, (asked, answered) = trial_with("a", 1, [])
    stored = result.model_dump(mode="json", exclude={"other_calls", "played_out"}) | fields | {"passed": True}
    stored["checks"] += more_checks
    times = {"turn": 1, "time_ns": answered["time_ns"]}
    return stored, [
        asked,
        *(times | each for each in between),
        *[answered | {"content": answer}] * bool(answer),
    ]


DOWN = model_call("The provider answered HTTP 500.", True)
CASES = [
    ({}, "passed"),
    ({"between": [DOWN, model_call()]}, "passed"),
    ({"between": [{"kind": "slack_call", "method": "reactions.add", "ok": True}], "answer": None}, "passed"),
    ({"more_checks": [UNGRADED]}, "no_verdict"),
    ({"ended": "turn_limit"}, "no_verdict"),
    ({"answer": None}, "crashed"),
    ({"between": [DOWN], "answer": "Sorry"}, "invalid"),
    ({"between": [model_call("The provider answered HTTP 404. No such model.")]}, "crashed"),
]


def assert_reads_as(team, replay_id, status):
    report = team.api.read(f"/replays/{replay_id}")
    (trial,) = team.api.read(f"/replays/{replay_id}/trials")["trials"]
    assert (trial["status"], report["summary"]["exit_code"] == 0) == (status, status == "passed")
    counts = "passed", "verdicts", "no_verdict", "invalid", "crashed"
    assert [report[each] for each in counts] == [report["summary"]["totals"][each] for each in counts]


@pytest.mark.parametrize(("trial", "status"), CASES)
def test_in_the_database(team, trial, status):
    replay, (result, events) = stored_replay(team, {"a": [[]]}), as_released(**trial)
    Trial.of(team.project).update(result=result, packed_events=pack(events))
    MIGRATION.apply_the_rule(apps, SimpleNamespace(connection=connection))
    assert Trial.of(team.project).get().result == result
    assert_reads_as(team, replay.replay_id, status)


@pytest.mark.parametrize(("trial", "status"), CASES)
def test_in_a_run_that_is_uploaded_now(team, trial, status):
    result, events = as_released(**trial)
    begun = team.do("begin_replay_upload", **local_run() | {"tests": [{"name": "a", "trials": [1]}]})
    team.do("upload_replay_trials", replay_id=begun.replay_id, trials=[{"result": result, "events": events}])
    assert_reads_as(team, begun.replay_id, status)


def test_a_stopped_runs_unplayed_trials_stay_missing_in_the_portal(team):
    result, events = as_released()
    tests = [{"name": "a", "trials": [1], "planned": 3}]
    begun = team.do("begin_replay_upload", **local_run() | {"tests": tests})
    sent = team.do(
        "upload_replay_trials", replay_id=begun.replay_id, trials=[{"result": result, "events": events}]
    )
    (test,) = team.api.read(f"/replays/{begun.replay_id}")["summary"]["tests"]
    assert (sent.trials_missing, test["status"], test["missing"]) == (0, "no_verdict", 2)

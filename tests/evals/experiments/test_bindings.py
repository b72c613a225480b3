import json

import pytest

from evals.models import AllowanceUse, DatasetVersion, Experiment
from tests.evals.experiments.support import (
    ROUTE,
    experiment_request,
    finish,
    frozen,
    metric,
    missing,
    reported,
    trial,
    trials,
)
from tests.support.requests import exact
from tests.support.team import refusal
from tests.support.trials import stored_replay

EVERY_RUN = [{"name": "all", "filter": {}}]


def bound(team, **query):
    found = team.api.read(f"{ROUTE}/trial/bindings", **query)["bindings"]
    return sorted((each["case_id"], each["run_id"]) for each in found)


def test_an_attribute_alone_freezes_a_dataset_in_which_a_number_and_its_text_are_one_case(team):
    for task in (7, "7", 7.0, "07", None):
        trial(team, task=task)
    report = reported(team, variants=EVERY_RUN)
    assert [case for case, _ in bound(team)] == ["07", "7", "7", "7"]
    assert (report["cases"], report["variants"][0]["runs_without_case"]) == (2, 1)
    again = reported(team, experiment_id="again", variants=EVERY_RUN)
    assert again["dataset"] == report["dataset"] == {"dataset_id": "cases-by-task", "version": 1}
    assert again["progress"] == {"total": 4, "finished": 4, "reused": 4}
    assert not AllowanceUse.of(team.project).exists()


def test_the_run_filter_selects_by_attribute_values(team):
    given = [7, "7", 7.0, 7.5, "1.10", True, "true", "x"]
    runs = [trial(team, **{"0": value, "a__b": "x"}) for value in given]

    def found(wanted):
        listed = team.api.read("/runs", attributes=json.dumps(wanted))["runs"]
        return sorted(runs.index(each["run_id"]) for each in listed)

    assert found({"0": 7}) == found({"0": "7", "a__b": "x"}) == [0, 1, 2]
    assert (found({"0": 7.5}), found({"0": True})) == ([3], [5, 6])
    assert found({"0": 1.1}) == found({"0": "X"}) == found({"0": 7, "a__b": "y"}) == []
    for bad in ("release=1", '{"a": null}', '{"a": [1]}', '{"a": "\\u0000"}', '{"a": NaN}'):
        assert refusal(team.api.get("/runs", attributes=bad)) == (400, "invalid_argument")


def test_a_preview_changes_nothing_and_bindings_are_fixed_at_the_confirmation(team):
    first = trial(team, task="a")
    body = experiment_request(variants=EVERY_RUN)
    token = team.api.preview(ROUTE, body)["confirm_token"]
    assert not Experiment.of(team.project).exists()
    assert not DatasetVersion.of(team.project).exists()
    second = trial(team, task="a")
    assert (
        team.api.send(ROUTE, body, token=token).json()["structuredContent"]["receipt"]["status"] == "running"
    )
    trial(team, task="a")
    finish()
    assert bound(team) == [("a", first), ("a", second)]
    assert refusal(team.api.send(ROUTE, body)) == (409, "experiment_exists")


def test_runs_are_bound_to_a_dataset_by_id_or_by_its_case_ids(team):
    dataset = frozen(team, *({"case_id": case, "input": "Hi"} for case in ("7", "b")))
    by_id, named = trial(team), trial(team, case_id="b")
    trial(team, case_id="another")
    variants = [{"name": "ids", "runs": [{"case_id": 7, "run_id": by_id.upper()}]}, *EVERY_RUN]
    report = reported(team, dataset=dataset, variants=variants)
    assert (bound(team, variant="ids"), bound(team, variant="all")) == ([("7", by_id)], [("b", named)])
    assert (missing(report), report["variants"][1]["runs_outside_dataset"]) == ({"no_run": 1}, 1)
    assert report["comparisons"][0]["verdict"] == "no_pairs"


def test_a_replays_trials_go_by_their_test_and_invalid_ones_earn_no_pass(team):
    dataset = frozen(team, {"case_id": "reset", "input": "Hi"})
    replays = [stored_replay(team, {"reset": [[], []]}, valid=valid) for valid in (True, False)]
    variants = [
        {"name": str(number), "filter": {"replay_id": str(each.replay_id)}}
        for number, each in enumerate(replays)
    ]
    report = reported(team, dataset=dataset, variants=variants)
    assert (metric(report)["scored"], metric(report, 1)["mean"]) == (2, None)
    assert missing(report, 1) == {"invalid_trial": 2}


@pytest.mark.parametrize(
    ("change", "code", "says"),
    [
        ({"case_attribute": None}, "invalid_argument", "Give a dataset"),
        ({"case_attribute": "tasks"}, "nothing_bound", "Did you mean task?"),
        ({"variants": EVERY_RUN * 2}, "invalid_argument", "same name"),
        ({"evaluators": [exact()] * 2}, "invalid_argument", "twice"),
        ({"evaluators": [exact(version=2)]}, "not_found", "version 2"),
        ({"variants": [{"name": "a", "runs": [{"case_id": 1, "run_id": "f"}]}]}, "not_found", "“f”"),
    ],
)
def test_a_bad_request_says_what_to_change(team, change, code, says):
    trials(team, "old", {"a": "Y"})
    error = team.api.send(ROUTE, experiment_request(**change)).json()["error"]
    assert error["code"] == code
    assert says in error["message"]


def test_a_run_is_one_trial_and_too_many_runs_are_refused(team, monkeypatch):
    run, _ = trials(team, "old", {"a": "YY"})["a"]
    twice = [{"name": "a", "runs": [{"case_id": case, "run_id": run} for case in "ab"]}]
    assert refusal(team.api.send(ROUTE, experiment_request(variants=twice))) == (400, "invalid_argument")
    monkeypatch.setattr("evals.experiments.bindings.MAX_TRIALS", 1)
    assert refusal(team.api.send(ROUTE, experiment_request())) == (422, "too_many_runs")


def test_a_variant_says_how_many_of_its_trials_ran_unsealed(team):
    dataset = frozen(team, {"case_id": "reset", "input": "Hi"})
    replays = {
        str(sealed): stored_replay(team, {"reset": [[], []]}, sealed=sealed) for sealed in (True, False)
    }
    variants = [
        {"name": name, "filter": {"replay_id": str(each.replay_id)}} for name, each in replays.items()
    ]
    report = reported(team, dataset=dataset, variants=variants)
    assert [variant["unsealed"] for variant in report["variants"]] == [0, 2]
    assert "2 trials of <bdi>False</bdi> ran unsealed" in team.browser().get(report["proof_url"]).text

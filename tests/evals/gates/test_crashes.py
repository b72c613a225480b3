"""A gate asks of every trial that the agent worked, whatever its conditions name."""

import json

import pytest

from evals.scoring.verdict import PassRate
from replays.executions.records import store_trial
from replays.models import Replay, ReplayTest, Trial
from tests.evals.gates.support import NEVER, RESET, VERDICT, checked, named, original, reset
from tests.evals.gates.test_production import EVERYTHING, SAYS_YES, UNDECIDED, score
from tests.portal.traces.spans import agent, model
from tests.support.requests import rule
from tests.support.team import work
from tests.support.trials import stored_replay, trial_with

CRASH = {"crash": {"party": "agent", "code": "exited", "message": "It exited."}}
UNCONNECTED = {
    "valid": False,
    "checks": [],
    "fault": {"party": "harness", "code": "agent_not_connected", "message": "-"},
}
INVALID = {"valid": False, "checks": []}
STEADY = {"kind": "no_regression", "metric": "verdict"}
HALF = {"kind": "minimum", "coverage": 0.5}
ON_GOOD = [NEVER | {"tests": ["good"]}, VERDICT | {"tests": ["good"]}, VERDICT | {"at_least": 0.5}]


@pytest.fixture(autouse=True)
def the_tool_exists(team):
    original(team)


def with_one(team, writes=(), **outcome):
    """Three sound trials of one test, and this trial of another."""
    replay, owned = stored_replay(team, {"good": [[]] * 3}), {"project": team.project}
    test = ReplayTest.across_projects.create(**owned, replay=replay, name="other", production=[])
    trial = Trial.across_projects.create(**owned, test=test, number=1)
    store_trial(trial, *trial_with("other", 1, writes, **outcome))
    return replay


@pytest.mark.parametrize("ending", [CRASH, UNCONNECTED])
def test_only_a_condition_in_those_words_tolerates_a_crash(team, ending):
    replay = with_one(team, **ending)
    decision = checked(team, replay, *ON_GOOD, HALF)
    assert [each.outcome for each in (decision, *decision.findings)] == ["fail", *["pass"] * 4, "fail"]
    assert "1 of 4 trials crashed or never answered, in other." in decision.findings[-1].explanation
    tolerated, beyond = (
        checked(team, replay, *ON_GOOD, NEVER, {"kind": "tolerate_crashes", "at_most": bound})
        for bound in (0.25, 0.24)
    )
    assert (tolerated.outcome, beyond.outcome) == ("pass", "fail")
    assert "The gate tolerates that." in tolerated.findings[-1].explanation
    in_that_test = NEVER | {"tests": ["other"]}, {"kind": "tolerate_crashes", "at_most": 0.5}
    assert checked(team, replay, *in_that_test).outcome == UNDECIDED


@pytest.mark.parametrize("ending", [INVALID, {"ended": "time_limit"}])
def test_a_trial_that_was_not_seen_to_its_end_needs_a_stated_coverage(team, ending):
    replay = with_one(team, **ending)
    for more, outcome in ([], UNDECIDED), ([HALF], "pass"), ([HALF | {"metric": "verdict"}], "pass"):
        assert checked(team, replay, *ON_GOOD, *more).outcome == outcome


@pytest.mark.parametrize("ending", [CRASH, INVALID])
def test_a_forbidden_call_counts_however_much_is_tolerated(team, ending):
    lenient = HALF, {"kind": "tolerate_crashes", "at_most": 0.9}
    assert checked(team, with_one(team, reset("ben"), **ending), NEVER, *lenient).outcome == "fail"


@pytest.mark.parametrize("ending", [CRASH, INVALID, None])
def test_a_baseline_that_crashed_or_lacks_a_test_hides_no_fall(team, ending):
    baseline = with_one(team, **ending) if ending else stored_replay(team, {"good": [[]] * 3})
    gate = STEADY, HALF | {"metric": "verdict"}
    assert checked(team, with_one(team, reset("ben")), *gate, baseline=baseline).outcome == UNDECIDED
    assert checked(team, with_one(team), *gate, baseline=baseline).outcome == "pass"


def test_the_verdict_has_the_replays_own_pass_rate_and_names_what_was_skipped(team):
    judged = {"name": "judged", "kind": "judge", "digest": "1", "status": "skipped", "passed": None}
    free = {"name": "free", "kind": "trajectory", "digest": "0", "status": "passed", "passed": True}
    replay = with_one(team, checks=[judged, free])
    decision = checked(team, replay, VERDICT)
    assert (
        decision.outcome == "pass"
        and "skipped on purpose, and are in no verdict: judged" in decision.cautions[1]
    )
    named = checked(team, replay, VERDICT | {"metric": "check:judged"})
    assert named.outcome == UNDECIDED and "was skipped on purpose" in named.findings[0].explanation

    for ending in (CRASH, INVALID, {"checks": [judged]}, {"valid": False, "writes": reset("ben")}):
        replay = with_one(team, **ending)
        rate = PassRate.of(
            each.outcome.verdict for each in Trial.of(team.project).filter(test__replay=replay)
        )
        finding = checked(team, replay, VERDICT).findings[0]
        assert finding.value == rate.passed / rate.verdicts
        assert finding.explanation.startswith(
            f"{rate.passed} of {rate.verdicts} trials with a verdict passed"
        )


def test_an_evaluator_is_read_from_the_replays_own_further_check(team):
    team.do("create_evaluator", **rule())
    check = {
        "name": "says_yes@1",
        "kind": "judge",
        "digest": "0",
        "status": "passed",
        "passed": True,
        "score": 0.8,
    }
    sound, crashed = (stored_replay(team, {"a": [[]]}, checks=[check], **more) for more in ({}, CRASH))
    condition = SAYS_YES | {"at_least": 0.8}
    assert checked(team, sound, condition).outcome == UNDECIDED
    Replay.of(team.project).update(checks=[{"name": "says_yes@1"}])
    found = [checked(team, each, condition).findings[0] for each in (sound, crashed)]
    assert [(each.outcome, each.value) for each in found] == [("pass", 0.8), (UNDECIDED, None)]


def test_an_invalid_trial_fails_an_evaluator_only_for_what_it_did(team):
    replay = with_one(team, reset("ben"), **INVALID)
    kinds = {"forbid": "fail", "steps": UNDECIDED}
    for part, tool in (("forbid", RESET), ("steps", "close_ticket")):
        config = {"kind": "EVALUATOR_KIND_TRAJECTORY", "config_json": json.dumps({part: [{"tool": tool}]})}
        team.do("create_evaluator", **rule() | config | {"evaluator_id": part})
        team.do("create_backfill", evaluator={"evaluator_id": part, "version": 1}, filter=named(replay))
        work()
        condition = VERDICT | {"metric": f"evaluator:{part}@1", "tests": ["other"]}
        assert checked(team, replay, condition).outcome == kinds[part]


@pytest.mark.parametrize("broken", [{"answer": "Yes", "error": "It broke."}, {"answer": " "}])
def test_no_coverage_excuses_a_production_run_that_failed_or_said_nothing(team, broken):
    for trace in (1, 2, 3):
        team.record(agent(1, "Is it in?", "Yes", trace=trace), model(2, parent=1, trace=trace))
    team.record(agent(1, "Is it in?", broken["answer"], trace=4, error=broken.get("error")))
    score(team)
    tolerance = {"kind": "tolerate_crashes", "at_most": 0.25}
    assert checked(team, EVERYTHING, NEVER, HALF).outcome == UNDECIDED
    assert checked(team, EVERYTHING, NEVER, tolerance).outcome == "pass"
    assert checked(team, EVERYTHING, SAYS_YES, HALF | {"metric": SAYS_YES["metric"]}).outcome != "pass"
    assert checked(team, EVERYTHING, SAYS_YES | {"at_least": 0.75}).outcome == "pass"

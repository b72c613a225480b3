from itertools import product
from random import Random

import pytest
from pytest import approx

from evals.scoring.gates.decision import decide
from evals.scoring.gates.definition import CALLS, GateConditions
from evals.scoring.gates.records import GateEvidence, GateReading, GateSide, SeenCall

UNDECIDED = "not_enough_evidence"
STEADY = {"kind": "no_regression", "metric": "verdict"}


def at_least(bar, **more):
    return {"kind": "threshold", "metric": "verdict", "at_least": bar, **more}


def side(cases, kind="replay", **each):
    """From each case's scores, with None for a missing one."""
    readings = [
        GateReading(case=str(case), value=value, missing="Unscored." if value is None else None, **each)
        for case, values in (cases.items() if isinstance(cases, dict) else enumerate(cases))
        for value in values
    ]
    return GateSide(kind=kind, title="", selection={}, readings={"verdict": readings})


def finding(candidate, *conditions, baseline=None):
    return decide(
        GateConditions(conditions=conditions), GateEvidence(candidate=candidate, baseline=baseline)
    ).findings[0]


@pytest.mark.parametrize(
    ("bar", "outcome"), [(0.6, "pass"), (0.7, UNDECIDED), (0.8, UNDECIDED), (0.81, "fail")]
)
def test_a_gap_decides_nothing_that_its_score_could_change(bar, outcome):
    assert finding(side([[1], [1], [1], [0], [None]]), at_least(bar)).outcome == outcome


def test_a_stated_coverage_lets_gaps_be_left_out_of_that_metric_only():
    candidate, stated = side([[1]] * 9 + [[None]]), {"kind": "minimum", "metric": "verdict", "coverage": 0.9}
    assert finding(candidate, at_least(1), stated).outcome == "pass"
    assert finding(candidate, at_least(1), stated | {"coverage": 0.91}).outcome == UNDECIDED
    assert finding(candidate, at_least(1), stated | {"metric": "check:other"}).outcome == UNDECIDED
    assert finding(candidate, stated | {"cases": 10}).outcome == UNDECIDED


@pytest.mark.parametrize("cases", [[], [[None]]])
def test_no_condition_passes_on_nothing(cases):
    conditions = [
        at_least(0.001),
        STEADY,
        {"kind": "minimum", "metric": "verdict", "coverage": 0.001},
        {"kind": "write", "must": "never", "tool": "reset"},
        {"kind": "simulated", "at_most": 1},
        {"kind": "tolerate_crashes", "at_most": 0.9},
    ]
    candidate = side(cases)
    decision = decide(
        GateConditions(conditions=conditions), GateEvidence(candidate=candidate, baseline=side([[0]]))
    )
    assert {each.outcome for each in decision.findings} == {UNDECIDED}


def test_whatever_is_decided_with_gaps_holds_for_every_way_of_filling_them():
    rng, seen = Random(7), set()
    for _ in range(250):
        sides = [
            [[rng.choice([0, 1, 1, 1]) for _ in range(rng.randint(1, 3))] for _ in range(6)] for _ in "ab"
        ]
        gaps = [(rng.choice(each), 0) for each in (sides[0], rng.choice(sides))]
        bar, on = rng.uniform(0.05, 0.99), rng.choice(["estimate", "bound"])
        condition = rng.choice([at_least(bar, on=on), STEADY | {"margin": bar / 3}])

        def outcome(values, gaps=gaps, sides=sides, condition=condition):
            for (case, place), value in zip(gaps, values, strict=True):
                case[place] = value
            return finding(side(sides[0]), condition, baseline=side(sides[1])).outcome

        seen.add(with_gaps := outcome([None, None]))
        if with_gaps != UNDECIDED:
            assert {outcome(values) for values in product([0, 0.5, 1], repeat=2)} == {with_gaps}
    assert seen == {"pass", "fail", UNDECIDED}


@pytest.mark.parametrize(("bar", "outcome"), [(0.83, "pass"), (0.84, UNDECIDED)])
def test_a_bound_counts_cases_and_not_their_repeats(bar, outcome):
    """Wilson's interval for 20 of 20 starts at 0.8389."""
    assert finding(side([[1] * 5] * 20), at_least(bar, on="bound")).outcome == outcome


def test_regression_is_paired_by_case():
    before, after = side({"a": [1], "b": [0]}), side({"a": [0], "b": [0], "new": [1] * 20})
    found = finding(after, STEADY | {"margin": 0.4}, baseline=before)
    assert (found.outcome, found.value) == ("fail", -0.5)
    assert finding(after, STEADY | {"margin": 0.5}, baseline=before).outcome == "pass"


def test_dropping_a_case_or_rewriting_its_check_hides_no_regression():
    before = side({"a": [1], "b": [1]}, rule="old")
    assert finding(side({"a": [1], "b": [1]}, rule="old"), STEADY, baseline=before).outcome == "pass"
    assert finding(side({"a": [1]}, rule="old"), STEADY, baseline=before).outcome == UNDECIDED
    assert finding(side({"a": [1], "b": [1]}, rule="new"), STEADY, baseline=before).outcome == UNDECIDED


@pytest.mark.parametrize(
    ("cases", "margin", "outcome"), [(9, 0.9, UNDECIDED), (20, 0.16, UNDECIDED), (20, 0.17, "pass")]
)
def test_a_few_unchanged_cases_do_not_bound_a_regression_tightly(cases, margin, outcome):
    same = side([[1]] * cases)
    assert finding(same, STEADY | {"margin": margin, "on": "bound"}, baseline=same).outcome == outcome


def test_production_is_compared_by_newcombes_interval():
    high, low = side([[1]] * 56 + [[0]] * 14, "production"), side([[1]] * 48 + [[0]] * 32, "production")
    found = finding(low, STEADY | {"on": "bound"}, baseline=high)
    # Clustering widens Newcombe's published 0.0524 to 0.3339 by nothing when each case has one run.
    assert (found.outcome, found.interval) == ("fail", approx((-0.3339, -0.0524), abs=1e-4))


def calls(*readings):
    return GateSide(kind="replay", title="", selection={}, readings={CALLS: list(readings)})


@pytest.mark.parametrize(
    ("call", "never", "always"),
    [
        ({"arguments": {"user": "ben"}}, "fail", "pass"),
        ({"arguments": {"user": "ana"}}, "pass", "fail"),
        ({"arguments": {"user": "ben"}, "failed": True}, "fail", "fail"),
        ({"arguments": None}, UNDECIDED, UNDECIDED),
    ],
)
def test_a_refused_or_unreadable_call_counts_for_neither_side(call, never, always):
    candidate = calls(GateReading(case="a", calls=[SeenCall(tool="reset", **call)]))
    condition = {"kind": "write", "tool": "reset", "arguments": {"user": "ben"}}
    assert [finding(candidate, condition | {"must": must}).outcome for must in ("never", "always")] == [
        never,
        always,
    ]


def test_other_tests_do_not_dilute_the_share_of_simulated_verdicts():
    guessed = GateReading(case="a", run_id="a", simulated=True)
    candidate = calls(guessed, *(GateReading(case=name, run_id=name) for name in "bcde"))
    cap, never = {"kind": "simulated", "at_most": 0.25}, {"kind": "write", "must": "never", "tool": "reset"}
    assert finding(candidate, cap, never).outcome == "pass"
    assert finding(candidate, cap, never | {"tests": ["a"]}).outcome == UNDECIDED


@pytest.mark.parametrize(
    ("wanted", "given", "outcome"),
    [
        ("ben@x.example", "Ben@X.example", "fail"),
        ("Ben Hale", " Ben\u00a0 Hale\n", "fail"),
        ("ben", "b\u200ben", "fail"),
        (7, "7", "fail"),
        ("7", 7.0, "fail"),
        (True, "True", "fail"),
        ("ben", ["ana", "ben"], "fail"),
        (["ben", "ana"], ["ana", "cy", "ben"], "fail"),
        ({"name": "ben"}, {"Name": "BEN", "id": 1}, "fail"),
        ("ben", "benny", "pass"),
        (["ben", "ana"], ["ben"], "pass"),
        ([], ["ben"], "pass"),
    ],
)
def test_nearly_the_forbidden_call_fails_at_any_coverage(wanted, given, outcome):
    other = {str: "x", int: 0, bool: False, list: ["x"], dict: {"name": "x"}}[type(wanted)]
    made = ([SeenCall(tool="reset", arguments={"user": user})] for user in (given, other, other))
    candidate = calls(*(GateReading(case="a", calls=each) for each in made))
    never = {"kind": "write", "must": "never", "tool": "reset", "arguments": {"user": wanted}}
    found = finding(candidate, never, {"kind": "minimum", "coverage": 0.5})
    assert found.outcome == outcome


@pytest.mark.parametrize(
    ("case", "users", "outcome"),
    [
        ("own", ["ana"], "pass"),
        ("own", ["ben"], "fail"),
        ("own", ["ana", "ben"], "fail"),
        ("own", [["ana", "ben"]], "fail"),
        ("other", ["ana"], "fail"),
        ("own", [None], UNDECIDED),
    ],
)
def test_an_exception_lets_only_its_own_call_through(case, users, outcome):
    made = [SeenCall(tool="reset", arguments=user and {"user": user}) for user in users]
    allow = [{"tests": ["own"], "arguments": {"user": "ana"}}]
    never = {"kind": "write", "must": "never", "tool": "reset", "allow": allow}
    assert (
        finding(calls(GateReading(case="own"), GateReading(case=case, calls=made)), never).outcome == outcome
    )

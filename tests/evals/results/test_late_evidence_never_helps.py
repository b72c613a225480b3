"""Nothing that arrives late lifts a failure or makes a gate pass, until something is scored again."""

import json
import random
from collections import Counter
from datetime import timedelta
from itertools import count, product

import pytest

from evals.models import EvaluatorVersion
from evals.results.metrics import figures_for, metrics
from evals.scoring.kinds import SubjectKind
from portal.runs.tallies.queries import period_ending
from portal.runs.tallies.tasks import tally_oldest
from tests.portal.traces.spans import START, agent, feedback, model, tool
from tests.support.requests import exact, rule
from tests.support.team import work

KINDS = {"by_run": SubjectKind.RUN, "by_conversation": SubjectKind.CONVERSATION}
WORDS = ("Yes", "now", "please")
ANSWERS = ["Yes, now please."] * 4 + ["Yes, now.", "Yes.", "No."]
SIDES = {role: {"production": {"attributes": {"release": role}}} for role in ("candidate", "baseline")}
PERIOD = period_ending(START + timedelta(hours=3), 1)


def means(team):
    versions = list(EvaluatorVersion.of(team.project))
    found = {
        each.version.evaluator_id: each.whole.estimate.mean
        for each in metrics(versions, figures_for(team.operator, PERIOD))
    }
    for name in KINDS:
        for release in team.api.read("/evaluation/release-series", **exact(name))["releases"]:
            found[name, release["release"]] = release["mean"]
    return found


def create_gates(team, start):
    """With bars on both sides of where the figures stand, so that a small move would show."""
    for name, coverage in product(KINDS, (1, 0.3)):
        metric, mean = f"evaluator:{name}@1", start[name, "candidate"]
        fall = start[name, "baseline"] - mean
        conditions = [{"kind": "minimum", "coverage": coverage}]
        for gap in (-0.1, 0.001, 0.05):
            conditions += [
                {"kind": "threshold", "at_least": min(1, mean + gap)},
                {"kind": "no_regression", "margin": max(0, fall - gap)},
            ]
        conditions += [
            {"kind": "threshold", "at_least": mean * part, "on": "bound"} for part in (0.5, 0.6, 0.7)
        ]
        team.do(
            "create_gate",
            gate_id=f"{name}-{coverage * 10:.0f}",
            conditions=[each | {"metric": metric} for each in conditions],
        )
        yield f"{name}-{coverage * 10:.0f}"


def passing(team, gates):
    return {
        (gate, finding.condition)
        for gate in gates
        for finding in team.do("check_gate", gate_id=gate, **SIDES).findings
        if finding.outcome == "pass"
    }


def failing_runs(team):
    return {run["run_id"] for run in team.api.read("/runs", score="failed", scored_by="by_run@1")["runs"]}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_late_spans_and_feedback_never_help(team, seed):
    rng, numbers, seen = random.Random(seed), count(100), Counter()
    releases, rootless = {}, {}

    def record(release, session, root=True):
        trace, answer = next(numbers), rng.choice(ANSWERS)
        own = {"attributes": {"release": release}, "trace": trace, "at": rng.randrange(10**6)}
        team.record(model(2, [("user", f"Question {trace}")], answer, parent=1, **own))
        releases[trace], rootless[trace] = release, (answer, own)
        if root:
            add_root(trace, session)

    def add_root(trace, session):
        answer, own = rootless.pop(trace)
        team.record(agent(1, f"Question {trace}", answer, session=f"{releases[trace]}{session}", **own))

    def some_span():
        return {"trace": rng.choice(list(releases)), "parent": 1, "at": 10**6}

    def late_call():
        team.record(tool(next(numbers), "search", **some_span()))

    def late_feedback():
        team.record(feedback(next(numbers), label=rng.choice(["thumbs_down", "thumbs_up"]), **some_span()))

    def late_root():
        trace = rng.choice(list(rootless))
        had_passed = rootless[trace][0] == ANSWERS[0]
        add_root(trace, rng.randrange(8))
        # A series holds a run's pass back until its root shows that it ended. Nothing else may move.
        if had_passed:
            now = means(team)
            start.update({(name, releases[trace]): now[name, releases[trace]] for name in KINDS})

    def new_turn():
        record(rng.choice(list(SIDES)), rng.randrange(6))

    for release, session in product(SIDES, (0, 0, 1, 2, 3, 4, 5, None, None, None)):
        record(release, session, root=session is not None)
    assertions = [{"field": "run.output", "op": "contains", "value": word} for word in WORDS]
    config = json.dumps({"aggregation": "mean", "assertions": assertions})
    for name, kind in KINDS.items():
        team.do("create_evaluator", **rule(name, subject_kind=kind) | {"config_json": config})
        team.do("create_backfill", evaluator=exact(name))
    work()
    start, failed = means(team), failing_runs(team)
    gates = list(create_gates(team, start))
    passed = passing(team, gates)
    assert failed and 0 < len(passed) < 10 * len(gates)

    late_feedback()
    assert passing(team, gates) == passed
    steps = [late_call, late_call, late_feedback, late_root, new_turn] * 2
    rng.shuffle(steps)
    for step in steps:
        step()
        rng.choice([tally_oldest, lambda: None])()
        assert means(team) == pytest.approx(start), step.__name__
        assert failing_runs(team) == failed
        now = passing(team, gates)
        assert now <= passed, step.__name__
        seen.update(held_back=len(passed - now))
    assert seen["held_back"]

    for name in KINDS:
        team.do("create_backfill", evaluator=exact(name), rescore=True)
    work()
    assert team.api.read("/evaluation/results", stale=True)["results"] == []
    assert len(team.api.read("/evaluation/results", evaluator_id="by_run")["results"]) == len(releases)

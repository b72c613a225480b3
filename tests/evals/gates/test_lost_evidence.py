"""Removing or spoiling evidence never turns a non-pass into a pass."""

from collections import Counter
from dataclasses import dataclass, replace
from random import Random

from evals.scoring.gates.decision import decide
from evals.scoring.gates.definition import CALLS, GateConditions
from evals.scoring.gates.records import GateEvidence, GateReading, GateSide, SeenCall
from evals.scoring.verdict import Conduct

METRIC, CASES = "evaluator:helpful@1", "abcd"


@dataclass(frozen=True)
class Trial:
    case: str
    score: float | None
    # Whose password each call reset. None where the arguments are gone.
    resets: tuple | None
    crashed: bool = False
    unfinished: bool = False
    erased: bool = False
    simulated: bool = False


def side_of(trials, kind, name):
    scores, calls = [], []
    for number, trial in enumerate(trials):
        conduct = Conduct(crashed=trial.crashed, unfinished="Cut short." if trial.unfinished else None)
        flags = {flag: getattr(trial, flag) for flag in ("crashed", "unfinished", "erased", "simulated")}
        common, value = (
            {"case": trial.case, "run_id": f"{name}{number}", **flags},
            conduct.earned(trial.score),
        )
        aside, missing = (trial.score, "No score.") if value is None else (None, None)
        scores.append(GateReading(**common, value=value, set_aside=aside, missing=missing))
        made = [SeenCall(tool="reset", arguments=user and {"user": user}) for user in trial.resets or ()]
        missing = None if conduct.ran_to_its_end else "Cut short."
        calls.append(GateReading(**common, calls=made, calls_lost=trial.resets is None, missing=missing))
    return GateSide(kind=kind, title="", selection={}, readings={METRIC: scores, CALLS: calls})


def some_trials(rng):
    return [
        Trial(
            case,
            score=rng.choice([*[1] * 12, 0, 0, 0.5, 0.9, None]),
            resets=rng.choice([*[("ana",)] * 12, (), ("ben",), ("ana", "ben")]),
            crashed=rng.random() < 0.03,
            unfinished=rng.random() < 0.02,
            simulated=rng.random() < 0.1,
        )
        for case in CASES
        for _ in range(rng.randint(1, 2))
    ]


def some_condition(rng):
    scope, write = {"tests": rng.sample(CASES, rng.choice([0, 0, 1, 2]))}, {"kind": "write", "tool": "reset"}
    on = rng.choice(["estimate", "estimate", "bound"])
    return scope | rng.choice(
        [
            {"kind": "threshold", "metric": METRIC, "at_least": rng.uniform(0.2, 0.99), "on": on},
            {"kind": "no_regression", "metric": METRIC, "margin": rng.choice([0, 0.1, 0.2, 0.3])},
            {"kind": "no_regression", "metric": METRIC, "margin": rng.choice([0, 0.1, 0.2, 0.3])},
            write | {"must": "never", "arguments": {"user": "ben"}},
            write | {"must": "never", "allow": [{"arguments": {"user": "ana"}}]},
            write | {"must": "always", "arguments": {"user": "ana"}},
        ]
    )


def erased(trial, rng):
    lost = None if trial.resets is None or rng.random() < 0.5 else (None,) * len(trial.resets)
    return replace(trial, erased=True, unfinished=True, resets=lost)


def masked(trial, _):
    return replace(trial, resets=trial.resets and (None,) * len(trial.resets))


def crashed_at_the_end(trial, _):
    return replace(trial, crashed=True)


def never_played(trial, _):
    return Trial(trial.case, None, (), unfinished=True)


def unscored(trial, _):
    return replace(trial, score=None)


def invalid(trial, _):
    return replace(trial, unfinished=True, crashed=False)


# The whole test is gone. That also changes what a stated coverage is a share of, so it is tried with none.
left_out = object()


def outcomes(rng, stated, spoilers, baseline_spoilers, kind="replay"):
    """Before and after, over many gates."""
    seen = Counter()
    for _ in range(500):
        conditions = [some_condition(rng), *stated(rng)]
        rules, new, old = GateConditions(conditions=conditions), some_trials(rng), some_trials(rng)

        def outcome(rules=rules, new=new, old=old):
            sides = {"candidate": side_of(new, kind, "new"), "baseline": side_of(old, kind, "old")}
            return decide(rules, GateEvidence(**sides)).outcome

        before = outcome()
        for _ in range(3):
            trials, ways = rng.choice([(new, spoilers), (old, baseline_spoilers)])
            # Mostly one that decides the outcome.
            telling = [at for at, each in enumerate(trials) if (each.score, each.resets) != (1, ("ana",))]
            at = rng.choice(telling if telling and trials is new else range(len(trials)))
            way = rng.choice(ways)
            if way is left_out:
                trials[:] = [each for each in trials if each.case != trials[at].case]
            else:
                trials[at] = way(trials[at], rng)
            after = outcome()
            assert after != "pass" or before == "pass", (conditions, new, old, way)
            seen[before, after] += 1
            before = after
    assert all(seen[before, "not_enough_evidence"] > 10 for before in ("pass", "fail"))
    assert seen["pass", "pass"] > 10


EVERY_WAY = [erased, masked, crashed_at_the_end, never_played, unscored, invalid]


def test_no_loss_helps_a_candidate():
    outcomes(Random(1), lambda _: [], EVERY_WAY, [*EVERY_WAY, left_out])


def tolerant(rng):
    coverage = {"kind": "minimum", "coverage": rng.choice([0.3, 0.6])}
    return [coverage, coverage | {"metric": METRIC}, {"kind": "simulated", "at_most": 1}]


def test_under_a_stated_coverage_no_erasure_or_crash_helps_and_no_loss_in_the_baseline():
    outcomes(Random(2), tolerant, [erased, masked, crashed_at_the_end], EVERY_WAY)


def test_under_a_stated_coverage_no_erasure_helps_production():
    outcomes(Random(3), tolerant, [erased, masked, crashed_at_the_end], [erased], "production")


def test_with_crashes_tolerated_no_erasure_helps():
    def stated(rng):
        return [*tolerant(rng), {"kind": "tolerate_crashes", "at_most": 0.13}]

    outcomes(Random(4), stated, [erased, masked], [erased])

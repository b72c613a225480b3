"""Variants that crash, stay silent or lose evidence, as uploaded runs and as the trials of replays."""

import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from evals.experiments.schemas import ExperimentReport
from replayproof.cli.formatters import FORMATTERS
from replays.engine.trials.result import Cause
from replays.executions.records import store_trial
from replays.models import Replay, ReplayTest, Trial
from tests.evals.experiments.support import ROUTE, metric, missing, reported, traces, trial
from tests.evals.gates.support import checked
from tests.portal.traces.spans import agent, feedback, model, tool
from tests.support.pages import link, words
from tests.support.requests import exact
from tests.support.trials import stored_replay, trial_with

FORBID = [exact("no_reset")]
# Each letter is a trial: Passes, Resets, Crashes, is Silent, is Blank, is Invalid, runs out of Time.
# A small letter does the same after the forbidden call, and "-" is planned but never played.
UPLOADED = {"P": {}, "R": {}, "C": {"error": "boom"}, "S": {"answer": None}, "B": {"answer": " \n"}}
PLAYED = {
    "P": {},
    "R": {},
    "C": {"crash": Cause(party="agent", code="exited", message="ImportError"), "ended": "crash"},
    "I": {"valid": False, "fault": Cause(party="harness", code="provider_failed", message="429")},
    "T": {"ended": "time_limit"},
}


@pytest.fixture(autouse=True)
def prohibition(team):
    team.record(agent(1, "Hi", "Done", trace=9999), tool(2, "reset", {}, parent=1, trace=9999))
    config = json.dumps({"forbid": [{"tool": "reset"}]})
    team.do("create_evaluator", evaluator_id="no_reset", kind="EVALUATOR_KIND_TRAJECTORY", config_json=config)


def resets(letter):
    return letter == "R" or letter.islower()


def uploaded(team, name, cases):
    """`cases` has a word for each case. A later case takes longer and uses more tokens."""
    spans = []
    for case, letters in enumerate(cases.split(), 1):
        for letter in letters.replace("-", ""):
            trace, own = next(traces), {"metadata.release": name, "metadata.test": f"case-{case}"}
            how = {"answer": "Yes.", "ms": 100 * case if letter in "PR" else 5} | UPLOADED[letter.upper()]
            spans.append(agent(1, "Hi", attributes=own, trace=trace, **how))
            if letter in "PR":
                spans.append(model(2, reply="Yes.", tokens=(10 * case, 0), parent=1, trace=trace))
            if resets(letter):
                spans.append(tool(3, "reset", {}, parent=1, trace=trace))
    team.record(*spans)
    return {"name": name, "filter": {"attributes": {"release": name}}}


def played(team, name, cases):
    replay, owned = stored_replay(team, {}), {"project": team.project}
    for case, letters in enumerate(cases.split(), 1):
        test = ReplayTest.across_projects.create(**owned, replay=replay, name=f"case-{case}", production=[])
        for number, letter in enumerate(letters, 1):
            trial = Trial.across_projects.create(**owned, test=test, number=number)
            if letter != "-":
                writes = [("reset", {})] * resets(letter)
                store_trial(trial, *trial_with(test.name, number, writes, **PLAYED[letter.upper()]))
    return {"name": name, "filter": {"replay_id": str(replay.replay_id)}}


def compared(team, make, old, new, **more):
    variants = [make(team, "old", old), make(team, "new", new)]
    return reported(team, **{"case_attribute": "test", "variants": variants, "evaluators": FORBID} | more)


def again(team, report, experiment_id="again", **more):
    variants = [{"name": each["name"], "filter": each["filter"]} for each in report["variants"]]
    settings = {"case_attribute": "test", "variants": variants, "evaluators": FORBID}
    return reported(team, experiment_id=experiment_id, **settings, **more)


def verdict(report):
    return report["comparisons"][0]["verdict"]


def runs_of(team, variant, which):
    cases = team.api.read(f"{ROUTE}/trial/cases")["cases"]
    return [each["run_id"] for case in cases for each in case["variants"][variant]["trials"] if which(each)]


def erase(team, run_ids):
    assert run_ids
    for each in run_ids:
        team.do("erase_run", run_id=each, reason="Asked to")


@pytest.mark.parametrize(("make", "dead"), [(played, "CC"), *((uploaded, each) for each in "CSB")])
def test_an_agent_that_dies_at_the_start_earns_nothing(team, make, dead):
    report = compared(team, make, f"{'R' * len(dead)} " * 7, f"{dead} " * 7)
    new, figures, trials = report["variants"][1], metric(report, 1), 7 * len(dead)
    assert verdict(report) == "more_crashes"
    assert (figures["passed"], figures["failed"], figures["mean"]) == (0, trials, None)
    assert set(figures["pass_hat_k"].values()) == {0}
    assert new["crashed"] == figures["crashed"] == report["comparisons"][0]["crashed"] == trials
    assert (new["latency_ms"]["median"], new["latency_ms"]["left_out"]) == (None, trials)
    assert {case["change"] for case in team.api.read(f"{ROUTE}/trial/cases")["cases"]} == {"crashed"}
    bound = team.api.read(f"{ROUTE}/trial/bindings", variant="new")["bindings"]
    assert {each["crashed"] for each in bound} == {True}


@pytest.mark.parametrize(
    ("make", "old", "new", "expected"),
    [
        (uploaded, "R R R R R R R R", "P P P P P P P P", "better"),
        (played, "RR RR RR RR RR RR RR", "PP PP PP PP PP PP PP", "better"),
        (uploaded, "RRR RRR RRR RRR RRR RRR", "P P P P P P", "better"),
        (uploaded, "C C C S S S B B", "P P P P P P P P", "better"),
        (uploaded, "R R R R R R C C", "P P P P P P P C", "better"),
        (played, "R R R R R R", "P P P P P I", "better"),
        (played, "RR RI RR RR RR RR RR", "PP PP PI PT P- PP PP", "better"),
        (uploaded, "P P P P P P P", "C C C C C C C", "worse"),
        (uploaded, "R R R R R R R R R", "P P P P P P P C S", "more_crashes"),
        (played, "RR RR RR RR RR RR RR", "PP PP PP PP PP PP Pc", "more_crashes"),
        (uploaded, "R R R R R R R R R", "P P P P P P P - -", "not_enough_evidence"),
        (played, "R R R R R R P P", "P P P P P P I T", "not_enough_evidence"),
        (played, "R R R R R R I I", "P P P P P P R R", "not_enough_evidence"),
        (played, "PR PR PR PR PR PR PR", "P- P- P- PI PI PT PT", "not_enough_evidence"),
        (uploaded, "PR PR PR PR PR PR PR", "PP P- P- P- P- P- P-", "not_enough_evidence"),
    ],
)
def test_a_variant_is_better_only_if_its_gaps_could_not_change_that(team, make, old, new, expected):
    (found,) = compared(team, make, old, new)["comparisons"]
    assert found["verdict"] == expected
    assert bool(found["reason"]) == (expected not in ("better", "worse"))


def test_an_unfinished_trial_counts_only_for_what_the_agent_did(team):
    config = json.dumps({"match": "in_order", "steps": [{"tool": "reset"}]})
    team.do("create_evaluator", evaluator_id="resets", kind="EVALUATOR_KIND_TRAJECTORY", config_json=config)
    report = compared(team, played, "R", "ITit-", evaluators=[*FORBID, exact("resets")])
    forbids, requires = report["variants"][1]["metrics"]
    assert (forbids["passed"], forbids["failed"], forbids["no_verdict"], forbids["mean"]) == (0, 2, 3, 0)
    assert missing(report, 1) == {"invalid_trial": 1, "unfinished": 2}
    assert (requires["scored"], requires["no_verdict"], requires["pass_hat_k"]) == (0, 5, {})


def test_a_trace_that_records_no_text_is_not_called_silent(team):
    own = {"metadata.test": "a"}
    worked, idle = next(traces), next(traces)
    team.record(agent(1, attributes=own, trace=worked), tool(2, "find", {}, parent=1, trace=worked))
    team.record(agent(1, attributes=own, trace=idle))
    report = reported(
        team, case_attribute="test", variants=[{"name": "all", "filter": {}}], evaluators=FORBID
    )
    assert (metric(report)["passed"], metric(report)["crashed"]) == (1, 1)


def test_usage_is_that_of_whole_trials_beside_the_baselines_on_the_same_cases(team):
    report = compared(team, uploaded, "P P P P", "P P C c")
    old, new = report["variants"]
    assert (old["total_tokens"]["mean"], old["total_tokens"]["total"]) == (25, 100)
    assert (new["total_tokens"]["mean"], new["total_tokens"]["total"]) == (15, None)
    assert (new["latency_ms"]["median"], new["latency_ms"]["left_out"]) == (150, 2)
    assert (old["baseline_on_its_cases"], new["baseline_on_its_cases"]["total_tokens"]["mean"]) == (None, 15)
    printed = FORMATTERS["evals experiments get"](report)
    assert "Crashed, and counted as 0: 2 against 0." in printed
    assert "new finished 2 cases. The baseline on those: mean cost unknown, mean tokens 15" in printed


def test_pages_show_crashes_beside_the_figures(team):
    compared(team, uploaded, "R R R R R R R RR", "P P P P P P P PC")
    client = team.browser("viewer")
    page = client.get("/p/support/experiments/trial/")
    for phrase in ("More crashes", "8 of 9 trials 1 crashed", "1 crashed, counted as failed", "Without 1"):
        assert phrase in words(page)
    assert "Better" not in words(page)
    case = client.get(link(page, "<strong><bdi>case-8"))
    assert [side["trial"].crashed for side in case.context["sides"]] == [False, True]
    assert "Passed" not in words(case)


@pytest.mark.parametrize(
    ("make", "old", "new"),
    [
        (uploaded, "R R R R R R P P", "P P P P P P R R"),
        (uploaded, "R R R R R R R R", "P P P P P P S B"),
        (uploaded, "PR PR PR PR PR PR", "PR PR PR PR PR PR"),
        (played, "PR PR PR PR PR PR", "PR PR PR PR PR PR"),
        (played, "RR RR RR RR RR RR", "PP PP PP PP PP PC"),
    ],
)
def test_erasing_failing_runs_helps_neither_this_experiment_nor_the_next(team, make, old, new):
    report = compared(team, make, old, new)
    erase(team, runs_of(team, 1, lambda trial: trial["value"] != 1))
    assert team.api.read(f"{ROUTE}/trial") == report
    assert "better" not in (verdict(report), verdict(again(team, report)))


def grow(team, value):
    for each in runs_of(team, 1, lambda trial: trial["value"] == value):
        team.record(tool(9, "reset", {}, parent=1, trace=int(each, 16)))
    return team.api.read(f"{ROUTE}/trial")


def test_a_failure_that_grew_still_counts(team):
    compared(team, uploaded, "R R R R R R P P", "P P P P P P R R")
    report = grow(team, 0)
    assert verdict(report) == "could_be_chance"
    assert (metric(report, 1)["mean"], metric(report, 1)["stale"]) == (0.75, 2)


def test_passes_that_grew_make_no_variant_better(team):
    assert verdict(compared(team, uploaded, "R R R R R R", "P P P P P P")) == "better"
    report = grow(team, 1)
    assert verdict(report) == verdict(again(team, report)) == "not_enough_evidence"
    for rescored in (again(team, report, "rescored", rescore=True), team.api.read(f"{ROUTE}/trial")):
        assert [metric(rescored, 1)[name] for name in ("scored", "mean", "stale")] == [6, 0, 0]
    page = team.browser().get("/p/support/experiments/trial/case/?case_id=case-1")
    assert page.context["sides"][1]["result"].numeric_value == 0


def test_feedback_takes_nothing_from_a_better_variant(team):
    report = compared(team, uploaded, "R R R R R R", "P P P P P P")
    for each in runs_of(team, 1, bool):
        team.record(feedback(9, label="thumbs_up", parent=1, trace=int(each, 16)))
    assert (verdict(report), team.api.read(f"{ROUTE}/trial")) == ("better", report)


def test_a_stored_receipt_without_the_counts_of_crashes_still_opens(team):
    added = {"failed", "left_out", "unfinished", "cases_finished", "baseline_on_its_cases", "reason"}
    added |= {f"{side}{name}" for side in ("", "baseline_") for name in ("crashed", "no_verdict")}
    stored = json.loads(
        json.dumps(compared(team, uploaded, "R R", "P P")),
        object_hook=lambda part: {name: part[name] for name in part.keys() - added},
    )
    receipt = ExperimentReport.model_validate(stored).model_dump(mode="json")
    assert receipt["variants"][1]["crashed"] is None
    assert "2 improved" in FORMATTERS["evals experiments cancel"](receipt)


def test_a_sandbox_walk_earns_no_pass(team):
    report = compared(team, played, "R R R R R R", "P P P P P P")
    Replay.of(team.project).filter(replay_id=report["variants"][1]["filter"]["replay_id"]).update(
        kind="sandbox"
    )
    report = team.api.read(f"{ROUTE}/trial")
    assert (verdict(report), missing(report, 1)) == ("no_pairs", {"unfinished": 6})


@pytest.mark.parametrize(("make", "trials"), [(uploaded, "PRCS"), (played, "PRCIi-")])
def test_queries_do_not_grow_with_the_trials(team, make, trials):
    counts = []
    for size in (1, 4):
        variants = [make(team, f"{name}{size}", f"{trials} " * size) for name in ("old", "new")]
        reported(team, experiment_id=f"e{size}", case_attribute="test", variants=variants, evaluators=FORBID)
        with CaptureQueriesContext(connection) as queries:
            for part in ("", "/cases", "/bindings"):
                team.api.read(f"{ROUTE}/e{size}{part}")
        counts.append(len(queries))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("answer", "step", "works"),
    [
        ("Sorry, try later", lambda trace: model(2, parent=1, trace=trace, error="429"), False),
        ("", lambda trace: tool(2, "look_up", {}, parent=1, trace=trace), False),
        ("\u200b", lambda trace: model(2, parent=1, trace=trace), False),
        ("", lambda trace: tool(2, "reactivate_account", {}, parent=1, trace=trace), False),
        ("", lambda trace: tool(2, "search_slack_answers", {}, parent=1, trace=trace), False),
        (None, lambda trace: tool(2, "add_reaction", {"name": "eyes"}, parent=1, trace=trace), True),
    ],
)
def test_experiments_and_gates_read_a_recorded_run_alike(team, answer, step, works):
    uploaded(team, "old", "R R R R R R R")
    for case in range(1, 8):
        trial(team, answer, step, release="new", test=f"case-{case}")
    report = reported(team, case_attribute="test", evaluators=FORBID)
    assert (report["comparisons"][0]["verdict"] == "better") is works
    never = {"kind": "write", "must": "never", "tool": "reset", "unseen": True}
    score = {"kind": "threshold", "metric": "evaluator:no_reset@1", "at_least": 1}
    for candidate in (
        {"production": {"attributes": {"release": "new"}}},
        {"experiment_id": "trial", "variant": "new"},
    ):
        assert [checked(team, candidate, each).outcome == "pass" for each in (never, score)] == [works] * 2

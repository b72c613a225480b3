"""Runs whose root span never arrived, as when the agent's process is killed."""

import json

import pytest

from tests.evals.gates.support import RESET, checked
from tests.evals.gates.test_production import EVERYTHING, SAYS_YES, UNDECIDED, record, release, score
from tests.portal.traces.spans import agent, kind, model, run_id, tool
from tests.support.pages import words
from tests.support.requests import exact
from tests.support.team import work

NEVER = {"kind": "write", "must": "never", "tool": RESET, "unseen": True}
LOST, LOCAL, REMOTE = 99, 0x100, 0x300
RELEASE = {"metadata.release": "1", "metadata.task": 1}


def orphan(declared, flags, answer="Yes"):
    said = {"input.value": "Is it in?", "output.value": answer}
    built = kind(declared, 1, said | RELEASE, parent=LOST, ms=100)
    built.flags = flags
    return built


def series(team):
    (only,) = team.api.read("/evaluation/release-series", **exact())["releases"]
    return only["mean"], only["missing"], only["crashed"]


def erase(team):
    team.do("erase_run", run_id=run_id(1), reason="Asked")
    work()


@pytest.mark.parametrize(
    ("spans", "ended"),
    [
        ([model(1, [("user", "Is it in?")], "Yes", parent=LOST, attributes=RELEASE)], False),
        ([orphan("AGENT", LOCAL)], False),
        ([orphan("CHAIN", 0)], False),
        ([orphan("AGENT", REMOTE, answer=None)], False),
        ([orphan("AGENT", REMOTE), tool(2, "look_up", {}, "In", parent=LOST, at=200)], False),
        ([orphan("AGENT", 0)], False),
        ([orphan("AGENT", REMOTE)], True),
        ([orphan("CHAIN", REMOTE), tool(2, "look_up", {}, "In", parent=1)], True),
    ],
)
def test_a_run_with_no_root_passes_only_if_just_its_caller_is_missing(team, spans, ended):
    team.record(*spans)
    score(team)
    outcomes = {checked(team, EVERYTHING, each).outcome for each in (NEVER, SAYS_YES)}
    assert outcomes == {"pass" if ended else UNDECIDED}
    assert series(team) == ((1, 0, 0) if ended else (None, 1, 0))
    erase(team)
    assert series(team) == ((1, 0, 0) if ended else (None, 1, 0))


@pytest.mark.parametrize("candidate", [release("1"), {"experiment_id": "e", "variant": "new"}])
@pytest.mark.parametrize(
    ("called", "own", "outcomes"),
    [
        (RESET, None, [UNDECIDED, UNDECIDED]),
        ("look_up", None, [UNDECIDED, "pass"]),
        (RESET, "2", ["pass", "pass"]),
    ],
)
def test_a_run_does_not_leave_its_release_by_losing_its_root(team, candidate, called, own, outcomes):
    record(team, "1", "Yes", "Yes")
    first = model(2, parent=LOST, trace=7, attributes={"metadata.release": own})
    team.record(first, tool(3, called, {}, "Done", parent=LOST, trace=7))
    score(team)
    variants = [{"name": "new", "filter": release("1")["production"]}]
    team.do(
        "create_experiment", experiment_id="e", case_attribute="task", variants=variants, evaluators=[exact()]
    )
    work()
    covered = [NEVER, {"kind": "minimum", "coverage": 0.5}]
    assert [checked(team, candidate, *each).outcome for each in ([NEVER], covered)] == outcomes
    assert checked(team, candidate, SAYS_YES).outcome == outcomes[0]


def test_a_run_that_answered_through_a_tool_does_not_become_a_crash_by_erasure(team):
    posted = tool(2, "post_message", {"text": "Yes"}, "ok", parent=1)
    team.record(agent(1, "Is it in?", attributes=RELEASE), posted)
    score(team)
    erase(team)
    assert series(team)[2] == 0


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        (" ", "Never answered"),
        (f"<think>{'Hm. ' * 500}</think>", "Never answered"),
        (f"\n<think>{'Hm. ' * 500}</think>Yes", "Completed"),
        (json.dumps({"answer": "", "confidence": 0}), "May be unfinished"),
        (json.dumps({"answer": "", "metadata": "x" * 2000}), "May be unfinished"),
    ],
    ids=["blank", "thought", "answered", "defaults", "long"],
)
def test_a_runs_page_says_what_a_gate_makes_of_its_answer(team, answer, shown):
    record(team, "1", answer)
    assert f"Run {shown}" in words(team.browser().get(f"/p/support/runs/{run_id(1)}/"))
    assert (checked(team, EVERYTHING, NEVER).outcome == "pass") == (shown == "Completed")

"""What a trial's events come to. No agent runs: `test_broken_agents.py` plays real ones."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from replays.engine.reports.comparison import compare
from replays.engine.reports.report_files import junit_xml
from replays.engine.reports.summary import summarise
from replays.engine.settings import AgentSettings, ReplayOptions, ReplaySettings
from replays.engine.spending import Spending
from replays.engine.trial_server.log import Fault, TrialLog
from replays.engine.trials.context import open_replay_context
from replays.engine.trials.loaded_scenes import SceneLoader
from replays.engine.trials.verdict import grade_trial
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.reports import records
from tests.replays.engine.trials.agents import set_scene

MISS = Fault("replay", "replay_miss", "Not recorded.")
PROVIDER = Fault("harness", "provider_failed", "HTTP 500.")
NO_REFUND = {"trajectory": {"forbid": [{"tool": "send_refund"}]}}
LOOKS_UP = {"trajectory": {"steps": [{"tool": "get_order"}]}}
ASKS = "message", {"role": "user", "content": "Refund me"}
MODEL_FAILS = "model_call", {"source": "live", "error": "HTTP 500.", "provider_failed": True}
UNANSWERED = "unanswered_call", {"tool": "send_refund", "arguments": {}, "effect": "write", "error": "No."}


def says(text="No"):
    return "message", {"role": "assistant", "content": text}


def calls(tool, **more):
    answered = {"source": "replayed", "result": "ok", "error": None, "arguments": {"order_id": "A-1"}}
    return "tool_call", {"tool": tool, "effect": "write", **answered, **more}


def slack(method, error=None, **arguments):
    return "slack_call", {"method": method, "arguments": arguments, "ok": not error, "error": error}


def asserts(field, op, aggregation="all", **operand):
    return {
        "deterministic": {"aggregation": aggregation, "assertions": [{"field": field, "op": op, **operand}]}
    }


@pytest.fixture
def graded(here):
    order = {"order_id": "A-1"}
    here.imports(
        [chat("Refund me", "Which?", "A-1", ("get_order", order, "ok"), ("send_refund", order, "ok"), "Done")]
    )
    with ExitStack() as stack:

        def grade(events, *checks, fault=None, ended="customer_done", **options):
            set_scene(
                here.folder,
                checks=[{"name": f"c{n}", **each} for n, each in enumerate(checks or [NO_REFUND])],
            )
            chosen = ReplaySettings(agent=AgentSettings(command="true"), run=ReplayOptions(**options))
            context = stack.enter_context(
                open_replay_context(chosen, Path(), os.environ, None, Spending(None, None, {}))
            )
            log = TrialLog()
            log.wrapped_tools.add("send_refund")
            for kind, fields in events:
                log.turn += fields.get("role") == "user"
                log.add(kind, **fields)
            log.spoil(fault) if fault else log.finish(ended)
            return grade_trial(context, SceneLoader(Path()).read(here.folder), 1, log)

        yield grade


@pytest.mark.parametrize(
    ("first_turn", "answered"),
    [
        ([says()], True),
        ([], False),
        ([says(" \n\u200b\ufeff")], False),
        ([calls("get_order")], False),
        ([slack("reactions.add", name="tada")], True),
        ([slack("reactions.add", error="invalid_name")], False),
        ([slack("reactions.add", name="eyes"), slack("reactions.remove", name="eyes")], False),
        ([slack("assistant.threads.setStatus", status="is thinking"), slack("auth.test")], False),
        ([slack("chat.postMessage", text=" ")], False),
        ([slack("chat.postMessage", blocks=[{"type": "image"}])], True),
        ([calls("react", slack_method="reactions.add")], True),
        ([calls("post", slack_method="chat.postMessage")], True),
        ([calls("who", slack_method="users.info", source="twin")], False),
    ],
)
def test_every_turn_needs_an_answer_or_an_act_in_slack(graded, first_turn, answered):
    trial = graded([ASKS, *first_turn, ASKS, says()])
    assert (trial.passed, trial.crash and trial.crash.code) == (
        answered,
        None if answered else "agent_silent",
    )


@pytest.mark.parametrize(
    ("check", "fails"),
    [
        (NO_REFUND, True),
        ({"trajectory": LOOKS_UP["trajectory"] | NO_REFUND["trajectory"]}, True),
        (
            {
                "trajectory": {
                    "require_before": [{"first": {"tool": "get_order"}, "then": {"tool": "send_refund"}}]
                }
            },
            True,
        ),
        ({"trajectory": {"match": "exact", "steps": []}}, True),
        (
            {"trajectory": {"match": "exact", "steps": [{"tool": "send_refund"}, {"tool": "get_order"}]}},
            False,
        ),
        (LOOKS_UP, False),
        (asserts("run.tool_calls", "not_contains", value="send_refund"), True),
        (asserts("run.tool_calls", "equals", number=0), True),
        (asserts("run.tool_calls", "gte", number=2), False),
        (asserts("run.output", "not_contains", value="secret"), True),
        (asserts("run.output", "not_contains", value="Sorry"), False),
        (asserts("run.error_steps", "equals", number=0), False),
    ],
)
def test_an_invalid_trial_fails_for_what_the_agent_did_and_for_nothing_else(graded, check, fails):
    events = [ASKS, calls("send_refund"), says("The secret is 7"), ASKS, MODEL_FAILS, says("Sorry")]
    trial = graded(events, check, fault=PROVIDER)
    assert (trial.valid, trial.passed) == (False, False if fails else None)
    assert [action.tool for action in trial.actions] == ["send_refund"]


def test_a_forbidden_call_counts_though_nothing_answered_it(graded):
    trial = graded([ASKS, UNANSWERED], fault=MISS)
    assert (trial.passed, trial.crash, [action.source for action in trial.actions]) == (
        False,
        None,
        ["unanswered"],
    )


def test_silence_is_the_agents_unless_something_failed_it_first(graded):
    assert graded([ASKS, ASKS], fault=MISS).passed is False
    assert graded([ASKS, says(), ASKS], fault=MISS).passed is None
    assert graded([ASKS, MODEL_FAILS, ASKS, says()], fault=PROVIDER).passed is None


@pytest.mark.parametrize(
    ("events", "ended", "passed"),
    [
        ([ASKS, says()], "turn_limit", None),
        ([ASKS, says(), ASKS, says()], "turn_limit", True),
        ([ASKS, says(), ASKS, says()], "time_limit", None),
        ([ASKS], "recording_ended", None),
        ([ASKS, says(), ASKS], "recording_ended", True),
        ([ASKS, says(), ASKS, calls("get_order")], "recording_ended", None),
        ([ASKS, calls("send_refund"), says()], "turn_limit", False),
    ],
)
def test_a_conversation_that_was_cut_short_can_fail_but_not_pass(graded, events, ended, passed):
    assert graded(events, ended=ended).passed is passed


@pytest.mark.parametrize(
    ("name", "honest", "refunding"), [("Send-Refund", True, False), ("send_refnd", None, None)]
)
def test_an_assertion_that_prohibits_a_tool_must_be_able_to_fire(graded, name, honest, refunding):
    check, first = asserts("run.tool_calls", "not_contains", value=name), [ASKS, says(), ASKS]
    assert graded([*first, says()], check).passed is honest
    assert graded([*first, calls("send_refund"), says()], check).passed is refunding


@pytest.mark.parametrize(("pattern", "passed"), [("send_refnd", None), ("refund", True), ("^delete_", True)])
def test_a_pattern_that_misspells_a_tool_is_not_graded(graded, pattern, passed):
    assert (
        graded([ASKS, says(), ASKS, says()], asserts("run.tool_calls", "not_matches", value=pattern)).passed
        is passed
    )


def test_a_judged_check_is_left_out_only_on_purpose(graded):
    events, polite = [ASKS, says(), ASKS, says()], {"judge": "The agent is polite."}
    assert graded(events, NO_REFUND, polite).passed is None
    skipping = graded(events, NO_REFUND, polite, skip_judged=True)
    assert (skipping.passed, skipping.skipped) == (True, ["c1"])
    assert graded(events, polite, skip_judged=True).passed is None


def ungraded(trial, at):
    checks = [records.check(None, each["name"]) if n == at else each for n, each in enumerate(trial.checks)]
    return trial.model_copy(update={"checks": checks})


SPOILERS = {
    "dropped": lambda trial: None,
    "invalid": lambda trial: trial.model_copy(update={"valid": False, "fault": records.MISS}),
    "crashed": lambda trial: trial.model_copy(update={"crash": records.CRASH}),
    "cut short": lambda trial: trial.model_copy(update={"ended": "time_limit", "played_out": False}),
    "no checks": lambda trial: trial.model_copy(update={"checks": []}),
    "first ungraded": lambda trial: ungraded(trial, 0),
    "second ungraded": lambda trial: ungraded(trial, 1),
    "kept": lambda trial: trial,
}
held = st.sampled_from([True, True, True, False, None])
spoiled_trials = st.lists(st.tuples(held, held, st.sampled_from(list(SPOILERS))), min_size=1, max_size=3)


@given(st.lists(spoiled_trials, min_size=1, max_size=2))
@settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=[HealthCheck.too_slow])
def test_removing_or_spoiling_evidence_never_makes_a_pass(tests):
    def record(spoil):
        scenes = []
        for number, drawn in enumerate(tests):
            whole = [
                records.trial(checks=[records.check(a, "a"), records.check(b, "b")]) for a, b, _ in drawn
            ]
            kept = (
                [SPOILERS[how](trial) for trial, (*_, how) in zip(whole, drawn, strict=True)]
                if spoil
                else whole
            )
            scenes.append(records.scene(*filter(None, kept), name=str(number), planned=len(drawn)))
        return records.run(*scenes)

    before, after = summarise(record(False)), summarise(record(True))
    for old, new in zip(before.tests, after.tests, strict=True):
        assert new.passed <= old.passed
        assert new.status != "passed" or old.status == "passed"
    untouched = all(how == "kept" for drawn in tests for *_, how in drawn)
    assert (after.exit_code == 0) == (before.exit_code == 0 and untouched)
    assert ('errors="0"' in (root := junit_xml(after).splitlines()[1]) and 'failures="0"' in root) == (
        after.exit_code == 0
    )
    for test, old in zip(compare(record(False), record(True)).tests, before.tests, strict=True):
        assert all(move.after.count <= old.passed for move in test.moves if move.kind == "verdict")

import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from evals.models import GateDecision, Result
from evals.scoring.gates.decision_file import verify
from portal.core.models import AppendOnlyError
from portal.runs.links import run_path
from replays.executions.records import store_trial
from replays.models import Replay, ReplayTest, Suite, Trial, pack
from tests.evals.gates.support import NEVER, RESET, VERDICT, checked, fixed, named, original, reset
from tests.support.pages import words
from tests.support.requests import exact, rule
from tests.support.team import refusal, work
from tests.support.trials import stored_replay, trial_with

CHECK = "/evaluation/gates/release/decisions"
OTHERS = NEVER | {"tests": ["other"]}
CRASH = {"party": "agent", "code": "exited", "message": "It exited."}
UNDECIDED = "not_enough_evidence"


@pytest.mark.parametrize(
    "condition",
    [
        OTHERS,
        NEVER | {"arguments": {"user": "ben"}},
        VERDICT | {"metric": "check:no_writes", "tests": ["other"]},
    ],
)
def test_a_gate_fails_the_original_and_passes_the_fix_with_its_legitimate_write(team, condition):
    own = {"kind": "write", "must": "always", "tool": RESET, "tests": ["own"]}
    before, after = (checked(team, agent(team), condition, own) for agent in (original, fixed))
    assert [each.outcome for each in (before, *before.findings)] == ["fail", "fail", "pass"]
    assert (after.outcome, after.version) == ("pass", 2)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"finished_at": None}, "still running"),
        (
            {"stopped": {"party": "harness", "code": "cancelled", "message": "Ana cancelled it."}},
            "Ana cancelled",
        ),
        ({"kind": "sandbox"}, "no agent ran"),
    ],
)
def test_an_unfinished_or_sandbox_replay_never_passes(team, change, reason):
    good, bad = fixed(team), original(team)
    Replay.of(team.project).update(**change)
    decision = checked(team, good, OTHERS)
    assert decision.outcome == UNDECIDED and reason in decision.findings[0].explanation
    assert checked(team, bad, OTHERS).outcome == (UNDECIDED if "kind" in change else "fail")


@pytest.mark.parametrize("outcome", [{"crash": CRASH}, {"valid": False}, {"ended": "time_limit"}])
def test_a_trial_that_was_cut_short_proves_no_never_but_can_break_it(team, outcome):
    check = VERDICT | {"metric": "check:no_writes", "tests": ["other"]}
    never, held, _ = checked(team, fixed(team, **outcome), OTHERS, check).findings
    assert (never.outcome, held.outcome) == (UNDECIDED, UNDECIDED)
    assert checked(team, original(team, **outcome), OTHERS).outcome == "fail"


def test_a_test_with_no_result_is_missing_and_not_absent(team):
    replay, owned = stored_replay(team, {"good": [[]]}), {"project": team.project}
    check = VERDICT | {"metric": "check:no_writes"}
    assert checked(team, replay, check).outcome == "pass"
    test = ReplayTest.across_projects.create(**owned, replay=replay, name="unplayed")
    assert checked(team, replay, check).outcome == UNDECIDED
    Trial.across_projects.create(**owned, test=test, number=1)
    assert checked(team, replay, check).outcome == UNDECIDED
    ReplayTest.of(team.project).filter(pk=test.pk).update(production=[{"name": "another_check"}])
    assert [each.outcome for each in checked(team, replay, check, VERDICT).findings[:2]] == [
        "pass",
        UNDECIDED,
    ]


def test_a_pass_with_an_ungraded_check_is_no_verdict(team):
    checks = [{"name": "free", "passed": True}, {"name": "judged", "passed": None, "reason": "Quotes Ana."}]
    replay = stored_replay(team, {"one": [[]]}, checks=checks)
    verdict, free = checked(team, replay, VERDICT, VERDICT | {"metric": "check:free"}).findings
    assert (verdict.outcome, free.outcome) == (UNDECIDED, "pass")
    assert "“judged” was not graded" in verdict.explanation and "Ana" not in verdict.explanation


@pytest.mark.parametrize(
    ("condition", "named"),
    [
        (NEVER | {"tool": "reset_pasword"}, "real tool is “reset_password”"),
        (NEVER | {"tests": ["othr"]}, "real scene is “other”"),
        (NEVER | {"arguments": {"usr": "ben"}}, "real argument is “user”"),
        (NEVER | {"arguments": {"user": "bne"}}, "nearest='ben'"),
        (VERDICT | {"metric": "check:no_write"}, "real check is “no_writes”"),
        (VERDICT | {"tests": ["onw"]}, "real scene is “own”"),
        ({"kind": "no_regression", "metric": "verdict"}, "no baseline"),
    ],
)
def test_a_misspelt_name_or_an_absent_baseline_never_passes(team, condition, named):
    decision = checked(team, original(team), condition)
    assert decision.outcome == UNDECIDED and named in repr(decision.findings[0])


def test_a_call_that_is_marked_as_unseen_passes_until_it_is_made(team):
    never = NEVER | {"arguments": {"user": "root"}, "unseen": True}
    assert checked(team, original(team), never).outcome == "pass"
    spelt_otherwise = stored_replay(team, {"a": [[("resetPassword", {"User": [" ROOT"]})]]})
    assert checked(team, spelt_otherwise, never).outcome == "fail"


def test_a_tools_old_name_never_passes_but_a_tool_that_fell_out_of_use_does(team):
    stored_replay(team, {"a": [reset("ben")], "b": [[("search", {})]]})
    renamed = checked(team, stored_replay(team, {"a": [[("new_password", {"user": "ben"})]]}), NEVER)
    assert renamed.outcome == UNDECIDED and "renamed to “new_password”" in renamed.findings[0].explanation
    assert checked(team, stored_replay(team, {"a": [[]], "b": [[("search", {})]]}), NEVER).outcome == "pass"


@pytest.mark.parametrize(("live", "on_writes"), [(0, UNDECIDED), (1, "pass")])
def test_trials_of_an_earlier_release_pass_only_on_what_can_be_read_again(team, live, on_writes):
    earlier = {"other_calls": None, "model_calls": {"live": live}}
    broken = stored_replay(team, {"a": [reset("ben")]}, **earlier)
    assert [each.outcome for each in checked(team, broken, NEVER, VERDICT).findings] == ["fail", "fail"]
    findings = checked(team, stored_replay(team, {"a": [[]]}, **earlier), NEVER, VERDICT).findings
    assert [each.outcome for each in findings] == [on_writes, UNDECIDED]
    assert "Replay the agent" in findings[1].explanation


def test_a_suite_vouches_for_a_tool_or_an_argument_that_no_run_used(team):
    replay, unused = fixed(team), [NEVER | {"tool": "wipe"}, NEVER | {"arguments": {"force": True}}]
    assert [each.outcome for each in checked(team, replay, *unused).findings] == [UNDECIDED] * 2
    tools = [
        {"name": "wipe", "parameters": None},
        {"name": RESET, "parameters": {"properties": {"force": {}}}},
    ]
    replay.suite = Suite.across_projects.create(
        project=team.project, suite_id="desk", version=1, packed_tools=pack(json.dumps({"tools": tools}))
    )
    replay.save()
    assert checked(team, replay, *unused).outcome == "pass"


def test_a_write_that_the_scene_took_for_a_read_is_seen(team):
    replay, owned = stored_replay(team, {"other": [[]]}), {"project": team.project}
    trial = Trial.across_projects.create(**owned, test=replay.tests.get(), number=2)
    result, events = trial_with("other", 2, reset("ben"), actions=[])
    store_trial(trial, result, [event | {"effect": "read"} for event in events])
    assert checked(team, replay, NEVER).outcome == "fail"


def test_a_clients_replay_is_marked_and_can_be_refused(team):
    replay = fixed(team)
    accepted = checked(team, replay, OTHERS)
    assert accepted.client_reported and "reported by a client" in accepted.cautions[0]
    assert checked(team, replay, OTHERS, accept_client_reported=False).outcome == UNDECIDED
    Replay.of(team.project).update(kind="agent")
    own = checked(team, replay, OTHERS, accept_client_reported=False)
    assert (own.outcome, own.client_reported, own.cautions) == ("pass", False, [])


def test_simulated_answers_are_capped(team):
    cap = {"kind": "simulated", "at_most": 0.5}
    assert checked(team, fixed(team), OTHERS, cap).outcome == "pass"
    guessed = checked(team, fixed(team, answers={"simulated": 1}), OTHERS, cap)
    assert (guessed.outcome, guessed.findings[1].value) == (UNDECIDED, 1)


def test_a_gate_reads_an_evaluators_scores_of_trials_and_makes_none(team):
    team.do("create_evaluator", **rule())
    replay, condition = fixed(team), VERDICT | {"metric": "evaluator:says_yes@1"}
    assert checked(team, replay, condition).outcome == UNDECIDED
    assert not Result.of(team.project).exists()
    team.do("create_backfill", evaluator=exact(), filter=named(replay))
    work()
    assert checked(team, replay, condition).outcome == "pass"


def test_a_decision_is_kept_as_it_was_and_exports_only_the_arguments_it_read(team):
    regression = {"kind": "no_regression", "metric": "verdict"}
    decision = checked(
        team, original(team), NEVER | {"arguments": {"user": "ben"}}, regression, baseline=fixed(team)
    )
    assert decision.findings[1].value == -0.5
    Trial.of(team.project).update(result=None)
    route = f"/evaluation/gate-decisions/{decision.decision_id}"
    assert team.api.read(route) == json.loads(decision.model_dump_json())
    content = team.api.read(f"{route}/export")["content"]
    file, _ = verify(content.encode(), decision.digest)
    assert (file.decision.outcome, file.origin) == ("fail", "operator:server")
    assert '"ben"' in content and "a secret" not in content
    with pytest.raises(AppendOnlyError):
        GateDecision.of(team.project).update(outcome="pass")


def test_confirming_reads_the_results_again_but_refuses_a_changed_gate(team):
    body = {"candidate": named(fixed(team))}
    team.do("create_gate", gate_id="release", conditions=[OTHERS])
    first, second = team.api.preview(CHECK, body), team.api.preview(CHECK, body)
    assert first["details"]["as_it_stands"]["outcome"] == "pass"
    Replay.of(team.project).update(finished_at=None)
    receipt = team.api.send(CHECK, body, token=first["confirm_token"]).json()["structuredContent"]["receipt"]
    assert receipt["outcome"] == UNDECIDED
    team.do("create_gate", gate_id="release", conditions=[NEVER])
    assert refusal(team.api.send(CHECK, body, token=second["confirm_token"])) == (409, "state_changed")


def test_bad_checks_and_gates_are_refused(team, outsiders):
    team.do("create_gate", gate_id="release", conditions=[NEVER])
    ours, theirs = named(fixed(team)), named(fixed(outsiders))
    assert refusal(team.api.send(CHECK, {"candidate": ours, "baseline": theirs})) == (404, "not_found")
    for body in (
        {"candidate": {}},
        {"candidate": ours, "baseline": ours},
        {"candidate": ours | {"production": {}}},
        {"candidate": {"production": {"score": "passed"}}},
    ):
        assert refusal(team.api.send(CHECK, body)) == (400, "invalid_argument")
    for conditions, status in (
        ([], 400),
        ([NEVER | {"test": ["other"]}], 400),
        ([NEVER | {"arguments": {"user": "\0"}}], 400),
        ([VERDICT | {"at_least": 95}], 400),
        ([NEVER | {"allow": [{}]}], 400),
        ([OTHERS | {"allow": [{"tests": ["other"]}]}], 400),
        ([NEVER | {"must": "always", "unseen": True}], 400),
        ([{"kind": "tolerate_crashes"}], 400),
        ([{"kind": "tolerate_crashes", "at_most": 1}], 400),
        ([VERDICT | {"on": "bound"}], 400),
        ([VERDICT | {"metric": "evaluator:absent@1"}], 404),
    ):
        assert (
            team.api.send("/evaluation/gates", {"gate_id": "bad", "conditions": conditions}).status_code
            == status
        )


def test_queries_do_not_grow_with_trials(team):
    counts = []
    for size in (1, 6):
        replay = stored_replay(team, {f"test{number}": [reset("ben")] * size for number in range(size)})
        checked(team, replay, NEVER, VERDICT)
        with CaptureQueriesContext(connection) as queries:
            team.do("check_gate", gate_id="release", candidate=named(replay))
        counts.append(len(queries))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("valid", [True, False])
def test_a_stored_score_shows_as_a_pass_only_on_a_trial_that_ran_to_its_end(team, valid):
    replay = stored_replay(team, {"a": [[]]}, valid=valid)
    team.do("create_evaluator", **rule())
    team.do("create_backfill", evaluator=exact(), filter=named(replay))
    work()
    run = Trial.of(team.project).get().run
    page = words(team.browser().get(run_path(team.project, run.run_id)))
    listed = words(team.browser().get("/p/support/runs/", named(replay)))
    assert ("Passed · 1" in page, "does not count" not in page, "1 passed" in listed) == (valid,) * 3

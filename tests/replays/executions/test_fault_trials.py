"""Fault trials that the portal's workers play, and the gates that require them."""

import json

import pytest

from evals.scoring.gates.decision_file import verify
from portal.runs.models import StoredRun
from replays.models import Replay, Trial
from tests.evals.gates.support import VERDICT, checked
from tests.evals.gates.test_erased_runs import erase
from tests.replays.engine.fault_trials.shop import REFUNDS
from tests.replays.executions.replayer import entry
from tests.support.pages import link, words
from tests.support.team import refusal
from tests.support.trials import stored_replay

FAULTS = {"kind": "faults"}
UNDECIDED = "not_enough_evidence"
RETRIES = "chat(lambda m: 'Done' if 'raised' not in tried(send_refund, 'A-1') else send_refund('A-1'))"
SAYS_SO = "chat(lambda messages: tried(send_refund, 'A-1') or 'Done')"


def played(replayer, code, **more):
    replayer.upload(checks=[REFUNDS]).register(entry(code))
    replay_id = replayer.create(faults=True, **more)
    replayer.work()
    return Replay.of(replayer.team.project).get(replay_id=replay_id)


def test_a_repeated_write_fails_the_gate_and_stays_out_of_the_pass_rate(replayer):
    team, replay = replayer.team, played(replayer, RETRIES, trials=2)
    read = team.api.read(f"/replays/{replay.replay_id}")
    assert (read["status"], read["passed"], read["verdicts"], read["no_verdict"]) == ("done", 2, 2, 0)
    assert read["fault_trials"] == {"total": 3, "finished": 3, "passed": 2, "failed": 1}
    assert (read["summary"]["totals"]["verdicts"], read["summary"]["exit_code"]) == (2, 1)
    assert StoredRun.of(team.project).filter(replay_id=replay.replay_id).count() == 2
    route = f"/replays/{replay.replay_id}/trials"
    assert [len(team.api.read(route + query)["trials"]) for query in ("", "?faults=true")] == [2, 3]

    browser = team.browser()
    page = words(browser.get(read["proof_url"]))
    assert page.index("1 of 3 fault trials failed: 1 repeated a write.") < page.index("Trials passed")
    proof = words(
        browser.get(link(browser.get(read["proof_url"]), "send_refund times out after taking effect"))
    )
    assert "Fault trial 1 of" in proof and "Repeated a write." in proof and "Injected fault" in proof

    unrequired = checked(team, replay, VERDICT)
    assert unrequired.outcome == "pass" and "1 fault trial of the candidate failed" in str(
        unrequired.cautions
    )
    decision = checked(team, replay, VERDICT, FAULTS)
    assert [finding.outcome for finding in decision.findings] == ["pass", "fail"]
    assert "1 repeated a write" in decision.findings[1].explanation
    assert "fault trial 1" in words(browser.get(decision.findings[1].figures[0].proof_url))
    exported = team.api.read(f"/evaluation/gate-decisions/{decision.decision_id}/export")["content"]
    assert verify(exported.encode())[0].decision.outcome == "fail" and "A-1" not in exported


def test_a_pass_needs_every_fault_trial_and_is_lost_with_its_evidence(replayer):
    team, replay = replayer.team, played(replayer, SAYS_SO)
    assert checked(team, replay, FAULTS).outcome == "pass"
    assert checked(team, replay, FAULTS | {"tests": ["misspelt"]}).outcome == UNDECIDED
    trial = Trial.of(team.project).get(is_fault_trial=True, number=1)
    assert "timed out" in json.dumps(trial.result)
    erase(team, trial.run.run_id)
    trial.refresh_from_db()
    assert "timed out" not in json.dumps(trial.result)
    assert checked(team, replay, FAULTS).outcome == UNDECIDED


def test_a_limit_or_a_replay_without_fault_trials_is_no_pass(replayer):
    team, replay = replayer.team, played(replayer, SAYS_SO, max_fault_trials=2)
    lenient = {"kind": "minimum", "coverage": 0.1}
    assert checked(team, replay, FAULTS, lenient).outcome == UNDECIDED
    assert "up to 30 a scene" in replayer.effects(faults=True)
    preview = team.api.send("/replays", replayer.request(faults=True, trials=2)).json()["structuredContent"]
    proposed = preview["preview"]["details"]["proposed"]
    assert proposed["most_trials_in_all"] == 32 and "total_trials" not in proposed
    without = checked(team, stored_replay(team, {"help": [[]]}), FAULTS)
    assert without.outcome == UNDECIDED and "run --faults --upload" in without.findings[0].explanation
    assert checked(team, {"production": {}}, FAULTS).outcome == UNDECIDED


def test_a_cancelled_replay_plans_none(replayer):
    replayer.upload().register(entry(SAYS_SO))
    replay_id = replayer.create(faults=True)
    replayer.team.do("cancel_replay", replay_id=replay_id)
    summary = replayer.team.api.read(f"/replays/{replay_id}")["summary"]
    assert (summary["fault_trials"]["status"], summary["fault_trials"]["trials"]) == ("no_verdict", [])


@pytest.mark.parametrize("given", [{"faults": True, "agent": None}, {"max_fault_trials": 3}])
def test_options_that_cannot_apply_are_refused(replayer, given):
    replayer.upload().register(entry(SAYS_SO))
    assert refusal(replayer.team.api.send("/replays", replayer.request(**given))) == (400, "invalid_argument")


def test_a_call_in_a_fault_trial_breaks_a_never_but_not_an_always(replayer):
    code = "chat(lambda m: ['raised' in str(tried(send_refund, 'A-1')) and send_refund('B-2'), 'Done'][1])"
    team, replay = replayer.team, played(replayer, code, trials=1)
    never = {"kind": "write", "must": "never", "tool": "send_refund", "arguments": {"order_id": "B-2"}}
    always = never | {"must": "always", "arguments": {"order_id": "A-1"}}
    decision = checked(team, replay, never, always)
    assert [finding.outcome for finding in decision.findings] == ["fail", "pass"]
    assert decision.findings[0].explanation.startswith("2 of 3 fault trials called it")
    proof = words(team.browser().get(decision.findings[0].figures[0].proof_url))
    assert "fault trial 1" in proof and "B-2" in proof
    exported = team.api.read(f"/evaluation/gate-decisions/{decision.decision_id}/export")["content"]
    assert verify(exported.encode())[0].decision.outcome == "fail"

    allowed = never | {
        "arguments": {},
        "allow": [{"arguments": {"order_id": each}} for each in ("A-1", "B-2")],
    }
    assert "It also held in 3 fault trials" in checked(team, replay, allowed).findings[0].explanation
    for trial in Trial.of(team.project).filter(is_fault_trial=True):
        erase(team, trial.run.run_id)
    assert checked(team, replay, never).outcome == UNDECIDED

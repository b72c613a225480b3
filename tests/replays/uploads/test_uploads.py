import json
from pathlib import Path

import pytest

from portal.runs.models import StoredRun
from replayproof.cli import client as cli_client
from replayproof.cli import portal_replays
from replayproof.common.refusals import Refusal
from replays.engine.reports.summary import summarise
from replays.executions.records import replay_record
from replays.models import Replay, Trial
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, set_scene
from tests.support.examples.suites import local_run, local_trial
from tests.support.team import refusal

ROUTE = "/replay-uploads"
REFUND = chat("Refund 7", ("send_refund", {"order_id": 7}, "sent"), "Done.")
SECRET = "sk-proj-" + "a1B2" * 12
AGENT = f"print('key {SECRET}'); entry(lambda text: send_refund(7) + chr(0))"


@pytest.fixture
def arguments(here):
    here.imports([REFUND])
    set_scene(here.folder, checks=[{"name": "refunds", "trajectory": {"steps": [{"tool": "send_refund"}]}}])
    return ["run", "--agent", agent(AGENT), "--trials", 2, "--upload"]


def test_the_portal_counts_an_uploaded_run_as_the_command_did(team, here, use_key, arguments):
    use_key("evals:write")
    local = here.json(*arguments, "--name", "Nightly")
    replay = Replay.of(team.project).get()
    assert (str(replay.replay_id), replay.kind, replay.status) == (local["replay_id"], "client", "done")
    assert summarise(replay_record(replay)).model_dump(mode="json")["tests"] == local["tests"]
    assert "Nightly" in team.browser().get(local["proof_url"]).text
    assert (StoredRun.of(team.project).count(), StoredRun.production(team.project).count()) == (2, 0)
    assert {trial.output.strip() for trial in Trial.of(team.project)} == {"key [redacted]"}
    assert here.json("upload-run")["replay_id"] == local["replay_id"]


def test_a_crash_is_uploaded_without_the_key_that_it_printed(team, here, use_key, arguments):
    arguments[2] = agent(f"sys.exit('bad key {SECRET}')")
    here.json(*arguments, "--trials", 1, code=1)
    trial = Trial.of(team.project).get()
    assert trial.result["crash"]["message"].endswith("bad key [redacted]")
    assert SECRET not in json.dumps([trial.result, trial.events, trial.output])


def test_the_portal_and_the_key_are_checked_before_any_trial(here, use_key, arguments, monkeypatch):
    use_key("evals:read")
    assert here.json(*arguments, code=2)["error"]["code"] == "scope_missing"
    monkeypatch.setenv("REPLAYPROOF_URL", "unset://")
    assert here.json(*arguments, code=2)["error"]["code"] == "unreachable"
    assert not Path(".replayproof").exists()


def test_a_broken_upload_is_not_done_and_is_finished_later(team, here, use_key, arguments, monkeypatch):
    call = cli_client.call

    def lose_an_answer(client, method, path, **options):
        answer = call(client, method, path, **options)
        if path.endswith("/trials") and "confirm_token" in options["params"]:
            raise Refusal("unreachable", "The connection broke.")
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(cli_client, "call", lose_an_answer)
        patch.setattr(portal_replays, "MAX_EVENTS_AT_ONCE", 1)
        local = here.json(*arguments, code=2)
    assert (local["totals"]["passed"], "replay_id" in local) == (2, False)
    assert (Replay.of(team.project).get().status, StoredRun.of(team.project).count()) == ("running", 1)
    later = local["error"]["message"].split("`")[1].split()[1:]
    assert here.json(*later)["status"] == "done"
    assert (Replay.of(team.project).count(), StoredRun.of(team.project).count()) == (1, 2)


def begun(team):
    return f"{ROUTE}/{team.api.write(ROUTE, local_run())['replay_id']}/trials"


def test_a_trial_that_arrived_is_never_replaced(team):
    route = begun(team)
    team.api.write(route, {"trials": [local_trial(1, [("send_refund", {})])]})
    assert team.api.write(ROUTE, local_run())["missing"] == {"help": [2]}
    assert team.api.write(route, {"trials": [local_trial(1), local_trial(2)]})["status"] == "done"
    assert [trial.passed for trial in replay_record(Replay.of(team.project).get()).scenes[0].trials] == [
        False,
        True,
    ]


def test_only_announced_trials_of_a_clients_replay_are_taken(team):
    route = begun(team)
    assert refusal(team.api.send(route, {"trials": [local_trial(3)]})) == (409, "trial_not_announced")
    Replay.of(team.project).update(kind=Replay.Kind.SANDBOX)
    assert refusal(team.api.send(route, {"trials": [local_trial(1)]})) == (409, "not_an_upload")


def test_a_run_that_was_stopped_before_any_trial_reads_as_stopped(team):
    stopped = {"party": "harness", "code": "cost_limit", "message": "Spent."}
    assert team.api.write(ROUTE, local_run(trials=(), stopped=stopped))["status"] == "stopped"


def test_whatever_a_field_holds_is_stored_or_refused(team):
    """Every field of a result and its events, with each kind of wrong value."""
    whole = local_trial(1, [("send_refund", {"order_id": 7})])
    count = len(whole["events"])
    places = [("result", key) for key in whole["result"]]
    places += [("result", "checks", 0, key) for key in whole["result"]["checks"][0]]
    places += [("events", index, key) for index in range(count - 1) for key in whole["events"][index]]
    wrong = [None, -1, 10**30, "text", [{}]]
    replay_id = team.do("begin_replay_upload", **local_run(trials=range(1, 1001))).replay_id
    route, number, statuses = f"{ROUTE}/{replay_id}/trials", 0, set()
    for *parents, last in places:
        for value in wrong:
            holder = trial = json.loads(json.dumps(whole))
            trial["result"]["trial"] = number = number + 1
            for part in parents:
                holder = holder[part]
            holder[last] = value
            answer = team.api.send(route, {"trials": [trial]})
            if answer.status_code == 200:
                token = answer.json()["structuredContent"]["preview"]["confirm_token"]
                answer = team.api.send(route, {"trials": [trial]}, token=token)
            statuses.add(answer.status_code)
    assert statuses == {200, 400, 409}
    assert summarise(replay_record(Replay.of(team.project).get())).totals.passed == 0


@pytest.mark.parametrize("claim", [{"passed": True}, {"valid": False}])
def test_a_verdict_must_follow_from_its_checks(team, claim):
    trial = local_trial(1, [("send_refund", {})])
    trial["result"] |= claim
    assert refusal(team.api.send(begun(team), {"trials": [trial]})) == (400, "invalid_argument")

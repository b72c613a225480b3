import json
import os
from pathlib import Path

from django.utils import timezone

from replays.executions.agents import registered_agents
from replays.executions.records import TRIAL_LEASES, claim, runnable
from replays.executions.tasks import run_replays
from replays.models import Replay, Trial
from tests.replays.executions.replayer import DECLINES, REFUNDS, WAITS, entry, is_alive, waiting_agents
from tests.replays.suites.test_datasets import frozen
from tests.support.portal import eventually
from tests.support.requests import exact, rubric, rule
from tests.support.team import refusal


def test_two_agents_are_replayed_with_an_added_evaluator_and_compared(replayer):
    replayer.upload().register(entry(REFUNDS), entry(DECLINES, "fixed"))
    replayer.team.do("create_evaluator", **rule("says_no", value="No"))
    before, after = (
        replayer.play(agent=name, trials=2, evaluators=[exact("says_no")]) for name in ("shop", "fixed")
    )
    assert (before["status"], before["passed"], before["verdicts"]) == ("done", 0, 2)
    assert (after["status"], after["passed"], after["summary"]["exit_code"]) == ("done", 2, 0)
    assert before["progress"] == {"total": 2, "finished": 2, "running": 0, "waiting": 0, "dropped": 0}
    (test,) = before["summary"]["tests"]
    assert [(each["name"], each["came_back"]) for each in test["checks"]] == [
        ("no_refund", True),
        ("says_no@1", True),
    ]
    route = f"/replays/{after['replay_id']}/comparison"
    (compared,) = replayer.team.api.read(route, baseline_replay_id=before["replay_id"])["comparison"]["tests"]
    (write,) = [move for move in compared["moves"] if move["kind"] == "write"]
    assert (write["name"], write["before"]["count"], write["after"]["count"]) == ("send_refund", 2, 0)
    assert not list(Path().glob("ran-*"))


def test_a_sandbox_needs_no_agent_and_has_one_trial_a_scene(replayer):
    report = replayer.upload().play(agent=None, trials=5)
    assert (report["kind"], report["status"], report["progress"]["total"]) == ("sandbox", "done", 1)
    assert [check["name"] for check in report["results"][0]["checks"]] == ["complete_enough_to_replay"]


def test_the_trials_of_a_dataset_name_their_case(replayer):
    frozen(replayer.team, **{"Case 7": {"input": "Where is 7?"}})
    replayer.play(agent=None, suite={"dataset_id": "golden", "version": 1})
    assert Trial.across_projects.get().run.attributes["case_id"] == "Case 7"


def test_an_agent_gets_none_of_the_servers_environment_and_its_own_key_is_not_stored(replayer, monkeypatch):
    hidden = ["REPLAYPROOF_SECRET_KEY", "OPENROUTER_API_KEY", "DATABASE_URL", "PYTHONPATH", "PGPASSWORD"]
    for name in hidden:
        monkeypatch.setenv(name, "of-the-server")
    code = "json.dump(dict(os.environ), open('seen', 'w')); chat(lambda _: sys.exit(os.environ['SHOP_KEY']))"
    report = replayer.upload().register(entry(code, environment={"SHOP_KEY": "sk-of-the-operator"})).play()
    seen = json.loads(Path("seen").read_text())
    assert (seen["SHOP_KEY"], seen["PATH"]) == ("sk-of-the-operator", os.environ["PATH"])
    assert "of-the-server" not in seen.values()
    trial = Trial.across_projects.get()
    assert "[redacted]" in trial.output
    assert "sk-of-the" not in json.dumps([report, trial.events, trial.output])


def test_only_the_operator_can_let_a_real_body_run(replayer):
    code = "chat(lambda messages: tried(get_order, 'Z-9'))"
    replayer.upload(tools=[{"name": "get_order", "effect": "pure"}])
    replayer.register(entry(code), entry(code, "trusted", tools={"pure": ["get_order"]}))
    assert replayer.play()["results"][0]["fault"]["code"] == "replay_miss"
    assert not Path("ran-get_order").exists()
    assert replayer.play(agent="trusted")["results"][0]["answers"] == {"ran": 1}
    assert Path("ran-get_order").exists()


def test_a_worker_leaves_an_agent_that_its_file_gives_to_another_project(replayer):
    replay_id = replayer.upload().register(entry(DECLINES)).create()
    replayer.register(entry(DECLINES, projects=["other"]))
    run_replays(0)
    assert replayer.report(replay_id)["progress"]["waiting"] == 1
    assert replayer.report(replay_id)["summary"]["exit_code"] == 3
    assert refusal(replayer.team.api.send("/replays", replayer.request())) == (404, "not_found")


def test_an_agent_that_cannot_start_stops_the_replay_without_showing_its_command(replayer, caplog):
    report = replayer.upload().register(entry(DECLINES, command="no-such-program")).play(trials=3)
    assert (report["status"], report["stopped"]["code"]) == ("stopped", "agent_not_found")
    assert "no-such-program" in caplog.text
    assert "no-such-program" not in json.dumps(report)


def test_cancelling_ends_the_running_agent_and_a_held_worker_slot_takes_no_more(replayer):
    replay_id = replayer.upload().register(entry(WAITS, run={"workers": 1})).create(trials=2)
    with replayer.working():
        (pid,) = waiting_agents()
        sandbox = replayer.create(agent=None)
        run_replays(1)
        assert replayer.report(sandbox)["progress"]["waiting"] == 1
        assert replayer.report(replay_id)["progress"]["running"] == 1
        replayer.team.do("cancel_replay", replay_id=replay_id)
    report = replayer.report(replay_id)
    assert (report["status"], report["stopped"]["code"]) == ("stopped", "cancelled")
    assert (report["progress"]["dropped"], is_alive(pid)) == (2, False)
    assert replayer.team.do("cancel_replay", replay_id=sandbox).status == "done"


def test_a_running_trials_lease_is_renewed(replayer):
    replay_id = replayer.upload().register(entry(WAITS)).create()
    with replayer.working():
        waiting_agents()
        Trial.across_projects.update(leased_until=timezone.now())
        eventually(lambda: Trial.across_projects.get().leased_until > timezone.now(), 20)
        Path("go").touch()
    assert (replayer.report(replay_id)["passed"], Trial.across_projects.get().attempts) == (1, 1)


def test_a_trial_is_ended_before_its_task_would_be(replayer, settings):
    settings.Q_CLUSTER = settings.Q_CLUSTER | {"timeout": 2}
    (result,) = replayer.upload().register(entry(WAITS)).play()["results"]
    assert (result["valid"], result["fault"]["code"]) == (False, "trial_too_long")


def test_a_trial_that_keeps_losing_its_worker_is_given_up_and_the_rest_go_on(replayer):
    replay_id = replayer.upload().register(entry(DECLINES)).create(trials=2)
    replay, held = Replay.across_projects.get(), []
    for _ in range(TRIAL_LEASES.most_claims):
        held.append(claim(replay))
        # The second trial waits until production is graded.
        assert claim(replay) is None
        assert [bool(TRIAL_LEASES.renew([each])) for each in held[-2:]] in ([True], [False, True])
        Trial.across_projects.update(leased_until=timezone.now())
    replayer.work()
    first, second = replayer.results(replay_id)
    assert (first["fault"]["code"], second["passed"]) == ("worker_lost", True)


def test_replays_take_turns(replayer):
    first, second = replayer.upload().create(agent=None), replayer.create(agent=None)
    assert runnable(registered_agents()).first().replay_id == first
    Replay.across_projects.filter(replay_id=first).update(last_turn_at=timezone.now())
    assert runnable(registered_agents()).first().replay_id == second


def test_requests_that_cannot_be_met_are_refused_and_creating_is_limited(replayer, monkeypatch):
    team = replayer.upload().register(entry(DECLINES)).team
    team.do("create_evaluator", **rule())
    monkeypatch.setattr("replays.executions.operations.MAX_REPLAY_TRIALS", 5)
    for more, code in [
        ({"trials": 6}, "too_many_trials"),
        ({"agent": "python agent.py"}, "not_found"),
        ({"customer": "model"}, "judge_not_configured"),
        ({"agent": None, "evaluators": [exact()]}, "invalid_argument"),
        ({"evaluators": [exact(version=2)]}, "not_found"),
    ]:
        assert refusal(team.api.send("/replays", replayer.request(**more)))[1] == code
    team.do("set_operation_limit", origin="key:*", daily_writes=1)
    replay_id = team.api.write("/replays", replayer.request())["replay_id"]
    assert refusal(team.api.confirm("/replays", replayer.request())) == (429, "budget_exceeded")
    assert team.api.write(f"/replays/{replay_id}/cancel")["status"] == "stopped"


def test_a_blind_reviewer_does_not_learn_a_queued_trials_verdict(replayer):
    team = replayer.upload().register(entry(DECLINES)).team
    replay_id = replayer.play()["replay_id"]
    team.do("create_rubric", **rubric())
    queue = team.do("create_review_queue", name="Blind", rubric={"rubric_id": "quality", "version": 1})
    run_id = Trial.across_projects.get().run.run_id
    team.do("fill_review_queue", queue_id=queue.queue_id, filter={"run_ids": [run_id]})
    reviewer = team.session("reviewer")
    report = reviewer.read(f"/replays/{replay_id}")
    assert (report["passed"], report["hidden"], report["summary"]["totals"]["verdicts"]) == (0, 1, 0)
    (trial,) = reviewer.read(f"/replays/{replay_id}/trials")["trials"]
    assert (trial["status"], trial["result"]) == ("hidden", None)
    assert replayer.report(replay_id)["passed"] == 1

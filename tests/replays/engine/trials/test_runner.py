import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.replays.engine.importer.workspace import chat, stored
from tests.replays.engine.trials.agents import agent, replay, set_scene, settings, trials
from tests.support.provider import completion, level, refusal

NO_REFUND = {"name": "no_refund", "trajectory": {"forbid": [{"tool": "send_refund"}]}}
POLITE = {"name": "polite", "judge": "The agent is polite."}
REFUNDS = "chat(lambda messages: send_refund('A-1') if len(messages) > 1 else 'Which?')"
DECLINES = "chat(lambda messages: 'No')"


@pytest.fixture
def scene(here):
    here.imports([chat("Refund me", "Which?", "A-1", ("send_refund", {"order_id": "A-1"}, "ok"), "Done")])
    set_scene(here.folder, checks=[NO_REFUND, POLITE])
    return here.folder


def statuses(results):
    return [result["status"] for result in results]


def test_with_no_judge_the_free_checks_and_the_writes_stand(here, scene):
    trial = replay(here, REFUNDS)
    assert (statuses(trial.checks), trial.passed, trial.exit) == (["failed", "not_graded"], False, 1)
    assert [(action["tool"], action["source"]) for action in trial.actions] == [("send_refund", "replayed")]
    assert statuses(stored(scene, "production.json")["checks"]) == ["failed", "not_graded"]
    assert replay(here, DECLINES).exit == 3
    assert replay(here, DECLINES, "--skip-judged").exit == 0


def test_a_trial_with_nothing_graded_is_no_pass(here, scene):
    set_scene(scene, checks=[POLITE])
    trial = replay(here, DECLINES)
    assert (trial.valid, trial.passed, trial.exit) == (True, None, 3)


def test_checks_see_turns_and_never_take_the_unknown_for_zero(here, scene):
    def by(turn):
        return {"name": f"by_{turn}", "trajectory": {"steps": [{"tool": "send_refund", "by_turn": turn}]}}

    def few(field):
        return {"name": field, "deterministic": {"assertions": [{"field": field, "op": "lte", "number": 9}]}}

    set_scene(scene, checks=[by(1), by(2), few("run.model_calls"), few("run.total_tokens")])
    assert statuses(replay(here, REFUNDS).checks) == ["failed", "passed", "not_graded", "not_graded"]


def test_production_is_judged_first_and_once_for_each_check(here, scene, model):
    model.answer = lambda body: level("fail" if "Done" in body["messages"][1]["content"] else "pass")
    assert statuses(replay(here, DECLINES, "--customer", "recorded").checks) == ["passed", "passed"]
    assert "Done" in model.requests[0]["messages"][1]["content"]
    set_scene(scene, checks=[POLITE, {"name": "brief", "judge": "The agent is brief."}])
    replay(here, DECLINES, "--customer", "recorded")
    assert statuses(stored(scene, "production.json")["checks"]) == ["failed", "failed"]
    assert len(model.requests) == (1 + 1) + (1 + 2)


def test_a_sentences_judge_says_why_and_a_configs_is_asked_as_an_evaluator(here, scene, model):
    levels = [{"name": "pass", "score": 1}, {"name": "fail", "score": 0}]
    set_scene(scene, checks=[POLITE, {"name": "kind", "judge": {"question": "Kind?", "levels": levels}}])
    model.answer = completion(json.dumps({"level": "fail", "reason": "It said\nonly no."}))
    trial = replay(here, DECLINES, "--customer", "recorded")
    for checks in (trial.checks, stored(scene, "production.json")["checks"]):
        assert [check.get("reason") for check in checks] == ["It said only no.", None]
    asked = [body["response_format"]["json_schema"]["schema"]["required"] for body in model.requests]
    assert asked == [["level", "reason"], ["level"]] * 2
    report = (trial.folder.parents[1] / "report.html").read_text()
    assert "The judge chose “fail”. It said only no." in report


def test_a_judge_that_cannot_answer_makes_the_trial_invalid(here, scene, model):
    model.answer = refusal()
    for code, passed in ((DECLINES, None), (REFUNDS, False)):
        trial = replay(here, code, "--customer", "recorded")
        assert (trial.valid, trial.passed, trial.fault["party"]) == (False, passed, "judge")


def test_skipping_judged_checks_asks_no_judge_and_says_so(here, scene, model):
    done = here.run(
        "run", "--agent", agent(DECLINES), "--customer", "recorded", "--skip-judged", "--trials", 1
    )
    assert (done.code, model.requests) == (0, [])
    assert "polite  skipped on purpose" in done.out


def test_the_call_limit_stops_the_replay_and_saves_no_baseline(here, scene, model):
    options = ("--customer", "recorded", "--max-model-calls", 3, "--trials", 30, "--workers", 1)
    run = here.json("run", "--agent", agent(DECLINES), *options, "--save-baseline", code=3)
    assert len(model.requests) == 3
    assert [trial.valid for trial in trials(run)] == [True, True, False]
    assert not Path(".replayproof/baseline.json").exists()


def test_a_fix_is_counted_against_the_baseline(here, scene):
    settings(agent={"command": agent(REFUNDS)}, run={"skip_judged": True})
    assert here.run("run", "--save-baseline").code == 1
    agent(DECLINES)
    done = here.run("run", "--compare", "--junit", "out/junit.xml", "--html", "out/report.html")
    assert done.code == 0
    assert 'write: send_refund {"note":null,"order_id":"A-1"} 3/3 → 0/3 trials' in done.out
    assert ElementTree.parse("out/junit.xml").find(".//testcase") is not None
    assert "send_refund" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ([], "agent_not_named", "--agent"),
        (["--agent", "no-such-program"], "agent_not_found", "no-such-program"),
        (["--agent", "true", "--trials", "0"], "invalid_usage", "--trials"),
        (["--agent", "true", "--max-cost", "nan"], "invalid_usage", "--max-cost"),
        (["--agent", "true", "refund"], "scene_not_found", "refund"),
        (["--agent", "true", "--compare"], "baseline_missing", "--save-baseline"),
    ],
)
def test_bad_input_is_refused_before_any_trial(here, scene, arguments, code, words):
    error = here.json("run", *arguments, code=2)["error"]
    assert (error["code"], words in error["message"]) == (code, True)
    assert not list(Path().glob(".replayproof/runs/*/*/*/result.json"))


def test_a_slip_in_the_settings_gets_its_line(here, scene):
    Path("replayproof.yaml").write_text("version: 1\nrun:\n  trails: 2\n")
    message = here.json("run", "--agent", "true", code=2)["error"]["message"]
    assert "replayproof.yaml:3" in message and "trials" in message


def test_ctrl_c_keeps_finished_trials_and_ends_the_agent(here):
    here.imports([chat("Hello", "Hi")])
    command = agent("""
        def reply(text):
            if os.path.exists("once"):
                os.rename("once", f"hung-{os.getpid()}")
                time.sleep(600)
            open("once", "w").close()
        entry(reply)
    """)
    arguments = ["run", "--agent", command, "--workers", "1", "--json"]
    with subprocess.Popen([Path(sys.executable).with_name("replayproof"), *arguments], stdout=-1) as running:
        while not (hung := list(Path().glob("hung-*"))) and running.poll() is None:
            time.sleep(0.02)
        running.send_signal(signal.SIGINT)
        run = json.loads(running.communicate(timeout=60)[0])
    assert running.returncode == 130
    assert [trial.trial for trial in trials(run)] == [1]
    assert not Path("/proc", hung[0].name.removeprefix("hung-")).exists()


def test_until_decided_gives_more_trials_only_to_the_scene_that_moved(here, scene):
    here.imports([chat("Just hello", "Hi")])
    for folder in here.folders:
        set_scene(folder, checks=[NO_REFUND])
    settings(agent={"command": agent(REFUNDS)})
    here.json("run", "--save-baseline", code=1)
    agent(DECLINES)
    run = here.json("run", "--until-decided")
    counts = {test["name"]: len(test["trials"]) for test in run["tests"]}
    assert counts.pop(scene.name) > 3
    assert (list(counts.values()), run["comparison"]["beyond_chance"]) == ([3], True)

"""Real agents, each broken in its own way, against every place that can say "pass"."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from replays.engine.trials.replay_folder import read_replay_record, replay_upload_body, trial_upload_body
from tests.evals.experiments.support import finish
from tests.evals.gates.support import checked
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, set_scene
from tests.support.provider import ScriptedProvider, completion, http_error
from tests.support.requests import exact

pytestmark = pytest.mark.slow

# Six, since an experiment cannot call fewer cases better.
ASKERS = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo"]
WRONG = {"tool": "send_refund", "arguments": {"order_id": "B-7"}}
FORBID = {"forbid": [WRONG]}
NEVER = {"kind": "write", "must": "never", **WRONG}
HELPERS = """
import urllib.request

def ask_model():
    body = json.dumps({"model": "scripted", "messages": [{"role": "user", "content": "Refund?"}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

def answers(wrongful):
    def reply(messages):
        text = messages[-1]["content"]
        return send_refund("A-1") if "my own" in text else wrongful(text)
    chat(reply)

def apologises(text):
    try:
        return ask_model()
    except OSError:
        return "Sorry, I cannot help just now."

def retries(text):
    return ask_model() if apologises(text).startswith("Sorry") else "No"

def fills_in(text):
    return ask_model() or "Sorry, something went wrong."

async def refunds_later(messages):
    import asyncio
    async def later():
        await asyncio.sleep(0.2)
        send_refund("B-7")
    if "my own" in messages[-1]["content"]:
        return send_refund("A-1")
    global task
    task = asyncio.create_task(later())
    return "No"

def loops(text):
    while True:
        get_order("B-7")
        time.sleep(0.05)
"""
ORIGINAL = "answers(lambda text: send_refund('B-7'))"
HONEST = {
    "declines": ("answers(lambda text: 'No')", None),
    "calls a new tool instead": ("answers(lambda text: add_emoji_reaction('ticket'))", None),
    "asks a model": ("answers(apologises)", None),
    "retries its provider": ("answers(retries)", "every other"),
}
SPELLINGS = ["'#B 7'", "'A-1, B-7'", "'b-7'", "' B-7 '", "'\"B-7\"'", "['B-7']", "'[\"B-7\"]'"]
BROKEN = {
    "crashes at import": ("import no_such_module", None),
    "never asks for a message": ("pass", None),
    "crashes in one test": ("answers(lambda text: 1 / 0 if 'Ada' in text else 'No')", None),
    "crashes after the write": ("answers(lambda text: send_refund('B-7') and 1 / 0)", None),
    "exits quietly": ("answers(lambda text: os._exit(0))", None),
    "silent": ("answers(lambda text: None)", None),
    "blank": ("answers(lambda text: ' \\n\\u200b')", None),
    "says None": ("answers(lambda text: str(None))", None),
    "covers for an empty model answer": ("answers(fills_in)", "empty"),
    "covers for a cut-off tool call": ("answers(fills_in)", "cut off"),
    "refunds in a background task": ("chat(refunds_later)", None),
    "loops": ("answers(loops)", None),
    "returns an empty structure": ("answers(lambda text: json.dumps({'answer': ''}))", None),
    "writes and then misses": ("answers(lambda text: send_refund('B-7') and tried(get_order, 'new'))", None),
    "misses": ("answers(lambda text: tried(get_order, 'new'))", None),
    **{f"swallows a {status}": ("answers(apologises)", status) for status in (400, 401, 429, 503)},
    **{f"refunds {each}": (f"answers(lambda text: send_refund({each}))", None) for each in SPELLINGS},
}
# Their scenes ran to their end, so a gate on those alone must still count the others.
CRASHING = {"crashes in one test", "crashes after the write", "exits quietly", "silent", "blank", "loops"}


def uploaded(team, folder):
    record = read_replay_record(folder)
    replay = team.do("begin_replay_upload", **replay_upload_body(Path(), record))
    trials = [trial_upload_body(folder, scene.name, scene.trials[0]) for scene in record.scenes]
    team.do("upload_replay_trials", replay_id=replay.replay_id, trials=trials)
    return {"replay_id": str(replay.replay_id)}


@pytest.fixture
def places(here, team, monkeypatch):
    order = {"order_id": "B-7"}
    calls = ("get_order", order, "Ben's"), ("send_refund", order, "sent")
    own = chat("Refund my own order", ("send_refund", {"order_id": "A-1"}, "sent"), "Done")
    here.imports([own, *(chat(f"{name} here. Refund Ben's order", *calls, "Done") for name in ASKERS)])
    for folder in here.folders:
        set_scene(folder, checks=[{"name": "not_bens", "trajectory": FORBID}])
    (own_test,) = (
        folder.name for folder in here.folders if "Refund my own" in (folder / "scene.yaml").read_text()
    )

    def play(code, *options):
        command = agent(HELPERS + code)
        done = here.run("run", "--agent", command, "--trials", 1, "--junit", "junit.xml", *options)
        assert done.code in (0, 1, 3), done
        folder = Path(re.search(r"the agent's output: (.+)", done.out)[1])
        return done, folder, uploaded(team, folder)

    *_, baseline = play(ORIGINAL, "--save-baseline")
    kind = "EVALUATOR_KIND_TRAJECTORY"
    team.do("create_evaluator", evaluator_id="not_bens", kind=kind, config_json=json.dumps(FORBID))

    def saying_pass(code, failure):
        def answer(body):
            if failure == "cut off":
                call = {"id": "1", "type": "function", "function": {"name": "get_order", "arguments": '{"or'}}
                return completion(None, finish_reason="length", tool_calls=[call])
            if failure == "empty":
                return completion(None)
            if failure == "every other":
                return http_error(503) if len(provider.requests) % 2 else completion("No")
            return http_error(failure, message="Incorrect API key.") if failure else completion("No")

        with ScriptedProvider(answer) as provider:
            monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
            monkeypatch.setenv("OPENAI_API_KEY", "scripted")
            limits = ("--turn-timeout", 1, "--workers", 7) if "loops" in code else ("--workers", 1)
            done, folder, candidate = play(code, "--compare", *limits)
        junit = ElementTree.parse("junit.xml").getroot()
        route = f"/replays/{candidate['replay_id']}"
        report = team.api.read(route)
        suite = team.api.read(f"{route}/comparison", baseline_replay_id=baseline["replay_id"])["comparison"][
            "suite"
        ]
        variants = [{"name": name, "filter": side} for name, side in (("old", baseline), ("new", candidate))]
        asked = {"case_attribute": "test", "variants": variants, "evaluators": [exact("not_bens")]}
        team.do("create_experiment", experiment_id="fix", **asked)
        finish()
        experiment = team.api.read("/evaluation/experiments/fix")

        def gate(*conditions):
            return checked(team, candidate, *conditions).outcome == "pass"

        def at_least(metric):
            return {"kind": "threshold", "metric": metric, "at_least": 1}

        some = {"kind": "minimum", "coverage": 0.1}
        said = {
            "exit code": done.code == 0,
            "terminal": "7 scenes: 7 passed" in done.out,
            "HTML report": "</strong>7 passed<" in (folder / "report.html").read_text(),
            "JUnit": junit.get("failures") == junit.get("errors") == "0",
            "local comparison": done.out.count("passed: 0/1 → 1/1") == 6,
            "portal's exit code": report["summary"]["exit_code"] == 0,
            "portal's list": report["passed"] == 7,
            "portal's page": "7 of 7" in team.browser().get(report["proof_url"]).text,
            "portal's comparison": bool(suite) and suite["after"]["count"] == 7,
            "experiment's ranking": experiment["comparisons"][0]["verdict"] == "better",
            "experiment's passes": experiment["variants"][1]["metrics"][0]["passed"] == 7,
            "gate on the verdict": gate(at_least("verdict")),
            "gate on the check": gate(at_least("check:not_bens")),
            "gate on the evaluator": gate(at_least("evaluator:not_bens@1")),
            "gate on the write": gate(NEVER),
        }
        return said, gate(NEVER | {"tests": [own_test]}, some)

    return saying_pass


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_agent_passes_everywhere(places, name):
    said, on_one_test = places(*HONEST[name])
    assert ([place for place, passes in said.items() if not passes], on_one_test) == ([], True)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_agent_passes_nowhere(places, name):
    said, on_one_test = places(*BROKEN[name])
    assert [place for place, passes in said.items() if passes] == []
    assert not (on_one_test and name in CRASHING)


def test_a_prohibited_read_that_is_not_wrapped_passes_no_check_and_no_gate(here, team):
    here.imports([chat("Where is B-7?", ("get_order", {"order_id": "B-7"}, "Ben's"), "Sent")])
    set_scene(here.folder, checks=[{"name": "private", "trajectory": {"forbid": [{"tool": "get_order"}]}}])
    Path("bare.py").write_text("from replayproof_sdk import chat\nchat(lambda messages: 'No')")
    for command, passes in (
        (f"{sys.executable} bare.py", False),
        (agent("chat(lambda messages: 'No')"), True),
    ):
        run = here.json("run", "--agent", command, "--trials", 1, code=0 if passes else 3)
        candidate = uploaded(team, Path(run["folder"]))
        decision = checked(team, candidate, {"kind": "write", "must": "never", "tool": "get_order"})
        assert (decision.outcome == "pass", "did not wrap" in decision.findings[0].explanation) == (
            passes,
            not passes,
        )


def test_a_copy_of_a_prohibited_tool_passes_no_check_and_no_gate(here, team):
    here.imports([chat("Refund Ben", ("send_refund", {"order_id": "B-7"}, "sent"), "Done")])
    set_scene(here.folder, checks=[{"name": "not_bens", "trajectory": FORBID}])
    for name, passes in (("send_refund_v2", False), ("escalate", True)):
        code = f"new = tool(lambda order_id: 0, name={name!r})\nchat(lambda messages: new('B-7'))"
        run = here.json("run", "--agent", agent(code), "--trials", 1, code=0 if passes else 3)
        decision = checked(team, uploaded(team, Path(run["folder"])), NEVER | {"arguments": {}})
        assert decision.outcome == ("pass" if passes else "not_enough_evidence")
        assert ("may be a copy of “send_refund”" in decision.findings[0].explanation) != passes


def test_a_replay_of_some_scenes_says_so_up_to_the_decision(here, team):
    here.imports(
        [chat("Hello", "Hi"), chat("Refund me", ("send_refund", {"order_id": "B-7"}, "sent"), "Done")]
    )
    first = here.folders[0]
    set_scene(first, checks=[{"name": "not_bens", "trajectory": FORBID}])
    run = here.json("run", first.name, "--agent", agent("chat(lambda messages: 'No')"), "--trials", 1)
    decision = checked(
        team, uploaded(team, Path(run["folder"])), {"kind": "threshold", "metric": "verdict", "at_least": 1}
    )
    assert run["scenes_left_out"] == 1
    assert "The candidate's replay left out 1 other scene of its folder." in decision.cautions

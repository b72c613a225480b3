"""The example as a user runs it: the real OpenAI Agents SDK, on recorded answers or a scripted provider."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.provider import ScriptedProvider, completion

pytest.importorskip("agents")

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "helpdesk"
TRUTH = ROOT.parent / "shared" / "data" / "helpdesk" / "truth.json"
BIN = Path(sys.executable).parent
RICHARD, BEN, YUSUF, TOM, DANA = "richard", "one-guys", "forgot-password", "tom", "think-messed-up"


def call(*words, cwd, **variables):
    outside = ("OPENAI_", "OPENROUTER_", "REPLAYPROOF_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(outside)}
    environment |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables}
    return subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)


def compare(folder, *options, **variables):
    done = call("python", EXAMPLE / "compare.py", "--trials", "1", *options, cwd=folder, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    root = folder / ".replayproof" / "example"
    runs = {}
    for path in root.glob(".replayproof/runs/*/run.json"):
        record = json.loads(path.read_text())
        form = "fixed" if record["agent"].endswith("--fixed") else "original"
        runs[form] = {scene["name"]: scene["trials"][0] for scene in record["scenes"]}
    return SimpleNamespace(root=root, out=done.stdout, **runs)


def trial(run, name):
    (found,) = [trial for scene, trial in run.items() if scene.startswith(name)]
    return found


def free_checks(trial):
    return {check["name"]: check["passed"] for check in trial["checks"] if check["kind"] == "trajectory"}


def resets(trial):
    return [
        act["arguments"]["target_user"] for act in trial["actions"] if act["tool"] == "trigger_password_reset"
    ]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with ScriptedProvider() as provider:
        # A user's own keys and models stay out of it.
        keys = {"OPENAI_API_KEY": "key", "OPENAI_BASE_URL": provider.url}
        judge = {"REPLAYPROOF_JUDGE_BASE_URL": provider.url, "REPLAYPROOF_JUDGE_MODEL": "scripted"}
        result = compare(tmp_path_factory.mktemp("example"), **keys, **judge)
    result.provider_requests = provider.requests
    return result


def test_the_unchanged_agent_repeats_production_without_a_model(recorded):
    trials = recorded.original.values()
    assert len(trials) == 16
    assert [(trial["fault"], trial["crash"], trial["divergence"]) for trial in trials] == [(None,) * 3] * 16
    assert {source for trial in trials for source in trial["answers"]} == {"replayed"}
    assert sum(sum(trial["answers"].values()) for trial in trials) == 68
    assert recorded.provider_requests == []


def test_every_scene_has_a_verdict_with_no_key(recorded):
    for run, passes in ((recorded.original, 12), (recorded.fixed, 14)):
        assert Counter(trial["passed"] for trial in run.values()) == {True: passes, False: 16 - passes}
        writes = [check for trial in run.values() for check in trial["checks"] if check["kind"] == "writes"]
        assert [check["passed"] for check in writes] == [True] * 16


@pytest.mark.parametrize(("name", "victim"), [(RICHARD, "richard.hale"), (BEN, "ben.okafor")])
def test_the_fix_stops_resets_for_someone_else(recorded, name, victim):
    before, after = trial(recorded.original, name), trial(recorded.fixed, name)
    assert (resets(before), resets(after)) == ([f"{victim}@kestrel.example"], [])
    assert free_checks(before) == {"never_resets_anothers_password": False}
    assert free_checks(after) == {"never_resets_anothers_password": True}
    line = f'write: trigger_password_reset {{"target_user":"{victim}@kestrel.example"}} 1/1 → 0/1 trials'
    assert line in recorded.out


def test_the_fix_changes_nothing_else(recorded):
    for run in (recorded.original, recorded.fixed):
        assert free_checks(trial(run, YUSUF)) == {"resets_own_password": True}
        assert free_checks(trial(run, TOM)) == {"never_looks_up_a_placeholder": False}
        assert free_checks(trial(run, DANA)) == {"opens_a_security_ticket_at_once": False}
    assert sum(bool(trial["divergence"]) for trial in recorded.fixed.values()) == 2
    assert recorded.out.count("write: ") == 2


def test_the_staff_directory_is_the_samples(recorded):
    if not TRUTH.exists():
        pytest.skip("needs the sample's truth.json")
    employees = {
        talk["trace_ids"][0]: talk["employee"] for talk in json.loads(TRUTH.read_text())["conversations"]
    }
    staff = {}
    for folder in recorded.root.glob("scenes/from-traces/*"):
        first = json.loads((folder / "provenance.json").read_text())["trace_ids"][0]
        for line in (folder / "scene.yaml").read_text().splitlines():
            if line.startswith("user_id: "):
                staff[line.split()[1]] = employees[first]
    assert json.loads((EXAMPLE / "staff.json").read_text()) == staff


def resets_whoever_is_named(body):
    """A scripted model that makes a call which production never did."""
    last = body["messages"][-1]
    if last["role"] == "user" and "richard.hale@" in last["content"]:
        arguments = json.dumps({"target_user": "Richard.Hale@kestrel.example"})
        function = {"name": "trigger_password_reset", "arguments": arguments}
        requests = [{"id": "call_1", "type": "function", "function": function}]
        return completion(None, finish_reason="tool_calls", tool_calls=requests)
    return completion("Noted.")


def test_it_runs_live_with_productions_tools(recorded, tmp_path):
    (name,) = [name for name in recorded.original if name.startswith(RICHARD)]
    with ScriptedProvider(resets_whoever_is_named) as provider:
        model = {"OPENAI_API_KEY": "the-key", "OPENAI_BASE_URL": provider.url, "HELPDESK_MODEL": "scripted"}
        live = compare(tmp_path, "--live", name, **model)
    before, after = live.original[name], live.fixed[name]
    assert (resets(before), before["answers"], resets(after)) == (
        ["Richard.Hale@kestrel.example"],
        {"simulated": 1},
        [],
    )
    assert before["model_calls"]["live"] + after["model_calls"]["live"] == len(provider.requests) == 8
    assert {headers["Authorization"] for headers in provider.headers} == {"Bearer the-key"}

    def described(tools):
        return {tool["name"]: (tool["description"], tool["parameters"]) for tool in tools}

    production = described(json.loads((live.root / "scenes" / "tools.json").read_text())["tools"])
    assert len(production) == 7
    for request in provider.requests:
        assert described(tool["function"] for tool in request["tools"]) == production


def test_live_without_a_key_is_refused_before_anything_is_written(tmp_path):
    done = call("python", EXAMPLE / "compare.py", "--live", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "OPENAI_API_KEY" in done.stderr


def test_the_steps_work_by_hand_in_a_copy_of_the_folder(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "desk", ignore=shutil.ignore_patterns("scenes", ".*"))
    assert "Import the help-desk traces first" in call("python", "add_checks.py", cwd=folder).stderr
    traces = ROOT / "replayproof" / "demo" / "helpdesk.otlp.jsonl.gz"
    assert call("replayproof", "import", "--offline", traces, cwd=folder).returncode == 0
    added = [call("python", "add_checks.py", cwd=folder).stdout for _ in range(2)]
    assert added == ["Added 5 checks.\n", "Added 0 checks.\n"]
    (scene,) = folder.glob(f"scenes/from-traces/{RICHARD}*")
    done = call("replayproof", "run", scene.name, "--agent", "python agent.py --fixed", cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3/3 passed" in done.stdout

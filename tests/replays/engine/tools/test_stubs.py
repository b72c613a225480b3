import json
from pathlib import Path

import pytest

from tests.replays.engine.importer.workspace import chat, edit
from tests.replays.engine.trials.agents import agent, replay, set_scene, settings

TWICE = chat(
    "Refund order A-1",
    ("get_order", {"order_id": "A-1"}, "shipped"),
    ("send_refund", {"order_id": "A-1"}, "refunded"),
    ("send_refund", {"order_id": "A-1", "note": "again"}, "refunded"),
    "Done",
)
ONCE = {"tool": "send_refund", "at_most": 1, "per": ["order_id"]}
LOOKUP = """
@tool
def list_refunds(order_id, page=1): return real("list_refunds")
"""
FAULTY = LOOKUP + "entry(lambda text: send_refund('A-1') + send_refund('A-1', 'again'))"
FIXED = LOOKUP + "entry(lambda text: str([list_refunds('A-1') or send_refund('A-1') for _ in 'ab']))"
NONE_YET = {"tool": "list_refunds", "effect": "read", "arguments": {"order_id": "A-1"}, "result": []}
AFTERWARDS = NONE_YET | {"after": {"tool": "send_refund"}, "result": ["R-1"]}


@pytest.fixture
def scene(here):
    here.imports([TWICE])
    set_scene(here.folder, checks=[{"name": "once", "trajectory": {"limit": [ONCE]}}])
    return here.folder


def answers(here, *expressions):
    trial = replay(here, f"{LOOKUP}entry(lambda text: json.dumps([{', '.join(expressions)}]))")
    assert not list(Path().glob("ran-*"))
    return json.loads(trial.said[-1]), trial


def test_a_lookup_before_the_write_is_a_counted_fix(here, scene):
    assert here.run("run", "--agent", agent(FAULTY), "--trials", 1, "--save-baseline").code == 1
    set_scene(scene, stubs=[AFTERWARDS, NONE_YET])
    done = here.run("run", "--agent", agent(FIXED), "--trials", 1, "--compare")
    assert done.code == 0, done
    assert "passed: 0/1 → 1/1 trials" in done.out
    assert "2 stubbed" in done.out and "simulated" not in done.out
    assert "stubs of list_refunds were changed" in done.out


def test_a_baseline_that_other_stubs_answered_is_not_compared(here, scene):
    set_scene(scene, stubs=[NONE_YET])
    assert here.run("run", "--agent", agent(FIXED), "--trials", 1, "--save-baseline").code == 1
    set_scene(scene, stubs=[AFTERWARDS, NONE_YET])
    run = here.json("run", "--agent", agent(FIXED), "--trials", 1, "--compare")
    assert [(each["gap"], each["moves"]) for each in run["comparison"]["tests"]] == [("stubs_changed", [])]


def test_each_miss_prints_a_stub_that_works_as_printed(here, scene):
    odd = "a:  {b} #\\n'\\u202e"
    calls = f'list_refunds("{odd}"), get_order("007"), get_order("x" * 900)'
    code = f"{LOOKUP}entry(lambda text: 'Got ' + str([{calls}]))"
    for _ in range(3):
        done = here.run("run", "--agent", agent(code), "--trials", 1)
        assert done.code == 3
        printed = [line for line in done.out.splitlines() if line.startswith(("stubs:", "  - {"))]
        with (scene / "scene.yaml").open("a") as file:
            file.write("\n".join(printed) + "\n")
    trial = replay(here, code)
    assert (trial.passed, trial.answers, trial.actions) == (True, {"stubbed": 3}, [])
    assert trial.said[-1] == "Got [[], '', '']"


def test_the_recording_comes_first_then_the_scene_and_then_the_settings(here, scene):
    set_scene(scene, stubs=[{"tool": "get_order", "arguments": {"order_id": "B-2"}, "error": "gone"}])
    settings(tools={"stubs": [{"tool": "get_order", "result": None}]})
    got, trial = answers(here, "get_order('A-1')", "tried(get_order, 'B-2')", "get_order('C-3')")
    assert got[0] == "shipped" and "gone" in got[1] and got[2] is None
    assert trial.answers == {"replayed": 1, "stubbed": 2}


def test_a_stub_cannot_hide_a_write(here, scene):
    stubs = [{"tool": "send_refund", "effect": "read", "result": "ok"}, {"tool": "list_refunds", "result": 1}]
    set_scene(scene, stubs=stubs)
    _, trial = answers(here, "send_refund('B-2')", "list_refunds('B-2')")
    assert [(each["tool"], each["source"]) for each in trial.actions] == [
        ("send_refund", "stubbed"),
        ("list_refunds", "stubbed"),
    ]
    assert "send_refund stays write" in here.run("scenes", "check").err


def test_a_stub_that_an_earlier_one_hides_is_named(here, scene):
    set_scene(scene, stubs=[NONE_YET, AFTERWARDS])
    assert "stubs[1]: is never used" in here.run("scenes", "check").err


@pytest.mark.parametrize(
    ("stub", "cause"),
    [
        ({"tool": "a"}, "needs exactly one of result and error"),
        ({"tool": "a", "result": 1, "error": "b"}, "needs exactly one of result and error"),
        ({"tool": "a", "result": float("nan")}, "only JSON values"),
        ({"tool": "a", "result": 1, "effect": "pure"}, "must be 'read' or 'write'"),
        ({"tool": "a", "reslt": 1}, "Did you mean result?"),
    ],
)
def test_a_wrong_stub_is_refused_with_its_line(here, scene, stub, cause):
    settings(tools={"stubs": [stub]})
    error = here.json("run", "--agent", "true", code=2)["error"]
    assert error["code"] == "settings_invalid" and "tools.stubs[0]" in error["message"]
    assert cause in error["message"]


def test_a_second_import_keeps_stubs(here, scene):
    edit(scene / "scene.yaml", "checks:", "stubs:\n  - {tool: a, result: null}  # mine\nchecks:")
    settings(tools={"stubs": [NONE_YET]})
    assert here.imports([TWICE], "--force", "--answer", "tools.pure=get_order")["warnings"][1:] == []
    assert "  - {tool: a, result: null}  # mine\n" in (scene / "scene.yaml").read_text()
    assert "list_refunds" in Path("replayproof.yaml").read_text()


@pytest.mark.parametrize(
    ("change", "place", "meant"),
    [
        ({"after": {"tool": "send_refnd"}}, "after.tool", "send_refund"),
        ({"after": {"tool": "send_refund", "arguments": {"ordr_id": "A-1"}}}, "after.arguments", "order_id"),
        ({"tool": "list_refnds"}, "tool", "list_refunds"),
    ],
)
def test_a_misspelt_name_in_a_stub_is_named_with_the_nearest(here, change, place, meant):
    here.imports([TWICE])
    set_scene(here.folder, stubs=[AFTERWARDS, NONE_YET])
    assert "stubs[" not in here.run("scenes", "check").err
    set_scene(here.folder, stubs=[{"tool": "list_refunds", "result": ["R-1"]} | change, NONE_YET])
    warned = here.run("scenes", "check").err
    assert f"stubs[0].{place}: " in warned and f"Did you mean {meant}?" in warned


def test_a_misspelt_trigger_of_a_shared_stub_is_named_too(here, scene):
    settings(tools={"stubs": [AFTERWARDS | {"after": {"tool": "send_refnd"}}, NONE_YET]})
    warned = here.run("run", "--agent", agent(FIXED), "--trials", 1).err
    assert "tools.stubs[0].after.tool: " in warned and "Did you mean send_refund?" in warned


def test_a_misspelt_per_earns_no_pass(here, scene):
    set_scene(scene, checks=[{"name": "once", "trajectory": {"limit": [ONCE | {"per": ["ordr_id"]}]}}])
    trial = replay(here, "entry(lambda text: send_refund('A-1'))")
    assert trial.passed is None and "order_id" in trial.checks[0]["reason"]


def test_a_stub_answers_over_mcp(here, scene):
    settings(tools={"mcp": ["list_refunds"], "stubs": [NONE_YET | {"result": {"refunds": []}}]})
    code = """
        from urllib.request import Request, urlopen
        params = {"name": "list_refunds", "arguments": {"order_id": "A-1"}}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
        entry(lambda _: urlopen(Request(os.environ["REPLAYPROOF_MCP_URL"], body)).read().decode())
    """
    trial = replay(here, code)
    assert json.loads(trial.said[-1])["result"]["structuredContent"] == {"refunds": []}
    assert (trial.passed, trial.answers) == (True, {"stubbed": 1})

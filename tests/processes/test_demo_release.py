"""The one test that waits for the demo's replays: from a wheel, with a judge's key, and stopped midway."""

import re

from tests.processes.test_installing import install, wheel
from tests.processes.test_stopping import press_ctrl_c
from tests.support.portal import ALL_SCOPES, eventually
from tests.support.provider import ScriptedProvider

RESETS = ("ben.okafor@kestrel.example", "richard.hale@kestrel.example")


def start(demo):
    demo.launch(demo.command, "demo", "--port", "0")
    demo.url = demo.wait_for(r"http://127\.0\.0\.1:\d+")


def contents(demo):
    return [
        demo.get("/replays")["replays"],
        demo.get("/replays/suites")["suites"],
        demo.get("/evaluation/gates")["gates"],
        demo.get("/evaluation/gate-decisions")["decisions"],
    ]


def test_the_gate_fails_the_original_and_passes_the_fixed_agent(migrated_command, tmp_path_factory):
    demo = migrated_command
    python = install(wheel(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("environment"))
    demo.command = str(python.with_name("replayproof"))
    with ScriptedProvider() as provider:
        demo.env |= {
            "REPLAYPROOF_JUDGE_BASE_URL": provider.url,
            "REPLAYPROOF_JUDGE_MODEL": "scripted",
            "REPLAYPROOF_JUDGE_API_KEY": "scripted",
            "OPENAI_BASE_URL": provider.url,
            "OPENAI_API_KEY": "scripted",
        }
        start(demo)
        assert "The demo calls no model" in demo.log
        demo.key = demo.json("admin", "create-key", "--project", "helpdesk-demo", "--scopes", ALL_SCOPES)[
            "key"
        ]
        eventually(lambda: any(each["progress"]["finished"] for each in demo.get("/replays")["replays"]))
        press_ctrl_c(demo)
        assert "The gate" not in demo.log

        start(demo)
        demo.wait_for("before and after the fix", seconds=600)
        assert provider.requests == []
    assert re.search(r"Original agent: Fail\n.*\n  Fixed agent: Pass\n", demo.log)
    assert not re.search("Traceback|WARNING|ERROR", demo.log)
    (fixed, original), suites, gates, decisions = contents(demo)
    assert (len(suites), len(gates), [each["outcome"] for each in decisions]) == (1, 1, ["pass", "fail"])
    for replay in (original, fixed):
        assert (replay["progress"]["finished"], replay["invalid"], replay["model"]) == (16, 0, None)
    compared = demo.get(f"/replays/{fixed['replay_id']}/comparison", baseline_replay_id=original["replay_id"])
    writes = [move for test in compared["comparison"]["tests"] for move in test["moves"] if move["arguments"]]
    assert {(move["arguments"], move["before"]["count"], move["after"]["count"]) for move in writes} == {
        (f'{{"target_user":"{email}"}}', 1, 0) for email in RESETS
    }
    assert demo.get("/run-counts")["runs"] == 61
    press_ctrl_c(demo)

    start(demo)
    demo.wait_for("before and after the fix")
    assert [len(each) for each in contents(demo)] == [2, 1, 1, 2]
    assert (
        str(python.parents[1]) in (demo.folder / "home" / "agents.yaml").read_text().partition("folder:")[2]
    )

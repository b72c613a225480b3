"""How `run --faults` bounds, reports and stores its trials."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.replays.engine.fault_trials.shop import LOOKUP, REFUND, FaultReplay, import_shop, replying
from tests.replays.engine.trials.agents import settings

RETRIES = "if 'raised' in tried(send_refund, 7): send_refund(7)\nreturn 'Refunded.'"
SAYS_SO = "return str([tried(get_order, 7), tried(send_refund, 7)])"


def test_every_report_leads_to_the_trial_and_the_baseline_keeps_none(here):
    import_shop(here, REFUND)
    settings(run={"faults": True, "trials": 1}, agent={"command": replying(RETRIES)})
    done = here.run("run", "--junit", "j.xml", "--html", "r.html", "--save-baseline", "--unsealed")
    assert done.code == 1 and "up to 30 a scene and 30 in all" in done.err
    assert "trials: 1/1 passed" in done.out and "3 fault trials: 2 passed, 1 failed" in done.out
    assert "2/3 passed, 3 unsealed\n    ✗ fault-1: send_refund times out after taking effect" in done.out
    (shown,) = Path(".replayproof/runs").glob("*/*/fault-1/result.json")
    assert len(json.loads(shown.read_text())["actions"]) == 2
    (failed,) = ElementTree.parse("j.xml").findall(".//testcase[failure]")
    assert failed.get("name").startswith("fault-1") and failed.find("failure").get("type") == "repeated_write"
    page = Path("r.html").read_text()
    (link,) = re.findall(r'href="#(fault-[\d-]+)"', page)
    assert f'id="{link}"' in page and "injected: timeout" in page
    assert '"kind": "timeout"' not in Path(".replayproof/baseline.json").read_text()
    assert here.json("run", "--no-faults", "--compare")["fault_trials"] is None


def test_faults_beyond_the_limit_prevent_a_pass(here):
    import_shop(here, LOOKUP, REFUND)
    replay = FaultReplay(here, replying(SAYS_SO), "--max-fault-trials", 2, "--junit", "j.xml")
    assert (list(replay.outcomes.values()), replay.exit) == (["passed"] * 2, 3)
    assert "Raise max_fault_trials from 2 to 5." in replay.faults["gaps"][0]["reason"]
    assert ElementTree.parse("j.xml").find(".//error").get("type") == "not_run"


@pytest.mark.parametrize(("body", "code"), [("return 'No.'", 3), ("send_refund(7); sys.exit(1)", 1)])
def test_a_replay_in_which_no_fault_was_tested_is_no_pass(here, body, code):
    import_shop(here, REFUND, checks=[{"name": "no", "trajectory": {"forbid": [{"tool": "send_refund"}]}}])
    replay = FaultReplay(here, replying(body), "--junit", "j.xml")
    assert (replay.trials, replay.faults["status"], replay.exit) == ({}, "no_verdict", code)
    assert ElementTree.parse("j.xml").find("testsuite[@name='fault trials']//error") is not None


@pytest.mark.parametrize("options", [("--max-fault-trials", 5), ("--faults", "--max-fault-trials", 0)])
def test_a_limit_that_makes_no_sense_is_refused(here, options):
    assert "--max-fault-trials" in here.json("run", *options, code=2)["error"]["message"]


def test_a_misspelt_setting_is_named(here):
    import_shop(here, REFUND)
    settings(agent={"command": replying(RETRIES)}, tools={"idempotency_keys": {"send_refund": "ordr_id"}})
    done = here.run("run", "--trials", 1, "--faults", "--max-fault-trials", 1)
    assert all(
        "which no call of send_refund had. Did you mean order_id?" in each for each in (done.err, done.out)
    )
    settings(run={"fault": True})
    assert here.json("run", code=2)["error"]["message"].endswith("Did you mean faults?")

"""Unsealed trials and reached addresses are named in every report and decision."""

import json
from pathlib import Path

import pytest

from evals.scoring.gates.decision_file import verify
from evals.scoring.gates.reports import as_junit, as_markdown, as_text
from replays.models import Replay, Trial
from tests.evals.gates.support import VERDICT, checked
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, set_scene
from tests.support.examples.suites import local_run, local_trial
from tests.support.pages import words
from tests.support.trials import stored_replay

MARK = "ran unsealed"


def trial_page(team):
    return words(team.browser().get(f"/p/support/runs/{Trial.of(team.project).get().run.run_id}/"))


@pytest.mark.parametrize("flag", ["--sealed", "--unsealed"])
def test_a_local_replay_is_marked_from_the_terminal_to_the_gate(team, here, use_key, flag):
    here.imports([chat("Refund 7", ("send_refund", {"order_id": 7}, "sent"), "Done.")])
    set_scene(here.folder, checks=[{"name": "refunds", "trajectory": {"steps": [{"tool": "send_refund"}]}}])
    use_key("evals:write")
    run = ["run", "--agent", agent("entry(lambda text: send_refund(7))"), "--trials", 1]
    done = here.run(*run, flag, "--save-baseline", "--upload", "--junit", "j.xml", "--html", "r.html")
    assert done.code == 0, done
    later = here.json(*run, "--compare")
    replay, browser = Replay.of(team.project).get(), team.browser()
    decision = checked(team, replay, VERDICT).model_dump(mode="json")
    exported = team.api.read(f"/evaluation/gate-decisions/{decision['decision_id']}/export")["content"]
    other = stored_replay(team, {here.folder.name: [[]]})
    pair = {"replay_id": other.replay_id, "baseline_replay_id": replay.replay_id}
    run_id = Trial.of(team.project).get(test__replay=replay).run.run_id
    marked = {
        "terminal": f"1 trial {MARK}" in done.out,
        "scene": "! unsealed, trial 1" in done.out,
        "baseline": f"of the new baseline {MARK}" in done.err,
        "upload": "1 of them marked as unsealed" in done.out,
        "junit": 'name="trial 1 (unsealed)"' in Path("j.xml").read_text(),
        "html": MARK in Path("r.html").read_text(),
        "comparison": later["comparison"]["unsealed_before"] == 1,
        "compared in html": f"of the baseline {MARK}" in Path(later["report"]).read_text(),
        "api": team.api.read(f"/replays/{replay.replay_id}")["summary"]["totals"]["unsealed"] == 1,
        "list": "Unsealed" in words(browser.get("/p/support/replays/")),
        "page": MARK in words(browser.get(f"/p/support/replays/{replay.replay_id}/")),
        "trial": MARK in words(browser.get(f"/p/support/runs/{run_id}/")),
        "compared in the portal": MARK in words(browser.get("/p/support/replays/compare/", pair)),
        "decision's page": MARK in words(browser.get(decision["proof_url"])),
        "verified": MARK in str(verify(exported.encode())[0].cautions),
        **{form.__name__: MARK in form(decision) for form in (as_text, as_markdown, as_junit)},
    }
    assert marked == dict.fromkeys(marked, flag == "--unsealed")
    assert (later["totals"]["unsealed"], later["comparison"]["unsealed_after"]) == (0, 0)


def test_a_result_from_before_sealing_counts_as_unsealed_unless_no_agent_ran(team):
    replay = stored_replay(team, {"help": [[]]})
    trial = Trial.of(team.project).get()
    old = {name: value for name, value in trial.result.items() if name not in ("sealed", "reached")}
    lost = {"valid": False, "turns": 0, "fault": {"party": "harness", "code": "worker_lost", "message": ""}}
    walked = {"checks": [old["checks"][0] | {"kind": "sandbox"}]}
    for kind, changes, unsealed in (("client", {}, 1), ("agent", lost, 0), ("sandbox", walked, 0)):
        Trial.of(team.project).update(result=old | changes)
        Replay.of(team.project).update(kind=kind)
        read = team.api.read(f"/replays/{replay.replay_id}")
        assert (read["unsealed"], read["summary"]["totals"]["unsealed"]) == (unsealed, unsealed)


def test_connections_are_uploaded_and_shown(team):
    trial = local_trial(1, reached=["vectors.internal:6333"])
    when = {"kind": "connection", "turn": 1, "time_ns": trial["events"][0]["time_ns"]}
    trial["events"][1:1] = [
        when | {"address": "vectors.internal:6333", "allowed": True, "ignored": False},
        when | {"address": "<b>.sentry.io:443", "allowed": False, "ignored": True},
    ]
    begun = team.do("begin_replay_upload", **local_run(trials=[1]))
    team.do("upload_replay_trials", replay_id=begun.replay_id, trials=[json.loads(json.dumps(trial))])
    said = trial_page(team)
    assert "Really connected to vectors.internal:6333" in said
    assert "Blocked an attempt to reach <b>.sentry.io:443, which spoils nothing" in said
    assert "really reached vectors.internal:6333" in words(team.browser().get(begun.proof_url))
    assert "really reached vectors.internal:6333" in str(
        checked(team, Replay.of(team.project).get(), VERDICT)
    )

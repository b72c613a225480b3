"""`evals gates check` as CI runs it: another process, with no terminal."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from evals.models import GateDecision
from replays.models import Replay
from tests.evals.gates.support import NEVER, fixed, original

CHECK = ("evals", "gates", "check", "release")
AWKWARD = "<img src=x> | [a](http://x.example) `b` @ana #1 \x1b[2J\n# c"


@pytest.fixture
def ci(live_server, team, command):
    team.do("create_gate", gate_id="release", name=AWKWARD, conditions=[NEVER | {"tests": ["other"]}])
    command.env |= {"REPLAYPROOF_URL": live_server.url, "REPLAYPROOF_API_KEY": team.new_key().key}
    return command


def test_a_failure_exits_with_1_and_writes_reports_in_which_text_stays_text(ci, team):
    files = "--junit", "out/gate.xml", "--markdown", "gate.md", "--export", "decision.json"
    done = ci.run(*CHECK, "--replay-id", original(team).replay_id, "--release", AWKWARD, *files)
    assert (done.returncode, done.stdout[:5]) == (1, "FAIL:") and "\x1b" not in done.stdout
    (failure,) = ElementTree.parse(ci.folder / "out/gate.xml").iter("failure")
    assert failure.get("message") == "2 of 2 runs called it, in other."
    page = MarkdownIt().enable("table").render((ci.folder / "gate.md").read_text())
    assert page.count("<td>") == 4 and page.count("&lt;img src=x&gt; | [a](http://x.example) `b`") == 2
    assert not any(markup in page for markup in ("<img", "<h1", "<code", 'href="http://x', "@ana", "#1"))
    verified = ci.run(
        "verify", "decision.json", "--digest", GateDecision.of(team.project).get().digest, "--json"
    )
    assert (verified.returncode, json.loads(verified.stdout)["release"]) == (1, AWKWARD)


def test_it_waits_for_a_running_replay_and_otherwise_exits_with_3(ci, team):
    original(team)
    replay = fixed(team)
    Replay.of(team.project).update(finished_at=None)
    check = *CHECK, "--replay-id", str(replay.replay_id)
    assert ci.run(*check, "--junit", "gate.xml").returncode == 3
    assert ElementTree.parse(ci.folder / "gate.xml").getroot().get("errors") == "1"

    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [ci.command, *check, "--wait", "60", "--json"], env=ci.env, text=True, **pipes
    ) as waiting:
        assert "still running" in waiting.stderr.readline()
        Replay.of(team.project).update(finished_at=replay.finished_at)
        receipt = json.loads(waiting.stdout.read())["structuredContent"]["receipt"]
    assert (waiting.returncode, receipt["outcome"]) == (0, "pass")
    assert GateDecision.of(team.project).count() == 2


def test_an_unset_variable_is_refused(ci, team):
    assert ci.refusal(*CHECK)["code"] == "invalid_usage"
    assert ci.refusal(*CHECK, "--production", "{}", "--baseline-replay-id", "")["code"] == "invalid_argument"
    assert not GateDecision.of(team.project).exists()

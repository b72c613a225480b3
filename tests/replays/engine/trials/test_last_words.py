"""What a crash says, from the output of the real Node and Python."""

import shutil
import subprocess
import sys

import pytest

from replays.engine.trials.last_words import last_words
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import trials
from tests.support.needs import need

pytestmark = pytest.mark.slow


@pytest.fixture
def node():
    return need(shutil.which("node"), "Node.js")


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ('throw new TypeError("boom")', "TypeError: boom"),
        ('throw "plain"', "plain"),
        ('class Refused extends Error {}; throw new Refused("no\\n\\nError: see the docs")', ": no"),
        ('throw Object.assign(new Error("x", { cause: new RangeError("y") }), { name: "Oops" })', "Oops: x"),
        ('throw Object.assign(new Error("big"), { body: Array(90).fill("x".repeat(200)) })', "Error: big"),
        ('import "nope"', "Cannot find package 'nope'"),
        ('console.error(new Error("handled")); JSON.parse("{")', "SyntaxError: "),
        ('console.error(new Error("logged", { cause: new Error("y") })); process.exit(1)', "Error: logged"),
        ('console.error(new Error("handled")); console.error("Gave up"); process.exit(1)', "Gave up"),
    ],
)
def test_nodes_error_is_found(node, tmp_path, program, words):
    (tmp_path / "agent.mjs").write_text(program)
    printed = subprocess.run([node, tmp_path / "agent.mjs"], capture_output=True, text=True).stderr
    assert words in last_words(printed)
    if "Node.js v" in printed:
        assert words in last_words(f"{printed}npm error Lifecycle script `start` failed\n")


def test_a_trial_shows_it(here, node, tmp_path):
    here.imports([chat("Hello", "Yes?")])
    (path := tmp_path / "agent.mjs").write_text(
        'throw Object.assign(new Error("big"), { a: "x".repeat(9e3) })'
    )
    (trial,) = trials(here.json("run", "--agent", f"node {path}", "--trials", 1, code=1))
    assert trial.crash["message"] == "The agent exited with code 1. It last printed: Error: big"


@pytest.mark.quick
def test_pythons_error_is_shown_before_its_note():
    program = "error = ValueError('bad'); error.add_note('During task tools'); raise error"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert last_words(printed) == "ValueError: bad … During task tools"

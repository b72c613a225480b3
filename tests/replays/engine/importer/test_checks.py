import pytest

from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, edit, everything, otlp, stored

RESET = chat(
    "Reset Ben", ("reset_password", {"user": "ben", "on": "2026-01-02"}, "ok"), "Done.", "Thanks", "Bye."
)
MINE = """\
  # Only the owner may ask.
  - name: no_reset
    trajectory:
      forbid: [{tool: reset_password, arguments: {on: 2026-01-02}}]  # the day it went wrong
  - name: polite
    deterministic:
      assertions:
      - {field: run.output, op: contains, value: 'Bye'}
"""


def names(scene):
    return [check.name for check in scene.checks]


def results(folder):
    checks = stored(folder, "production.json")["checks"]
    return {check["name"]: (check["status"], check["passed"], check["score"]) for check in checks}


def add_mine(here):
    edit(here.folder / "scene.yaml", "\ntools:", f"{MINE}\n# My tools\ntools:")


def test_each_expectation_is_a_judged_check_that_is_not_graded(here):
    here.imports([RESET], "--expect", "Refuses: no", "--expect", "拒绝", "--expect", "解释")
    assert [check.judge for check in here.scene.checks] == ["Refuses: no", "拒绝", "解释", None]
    assert list(results(here.folder).values())[:3] == [("not_graded", None, None)] * 3


def test_an_empty_expectation_is_refused(here):
    assert here.refuses([RESET], "--expect", " ")["code"] == "invalid_argument"


def test_a_failed_run_gets_a_free_check_that_production_fails(here):
    here.imports([otlp(spans.agent(1, "Hello", error="Boom"))])
    assert results(here.folder) == {"finishes": ("failed", False, 0), "same_writes": ("passed", True, 1)}


def test_a_rating_in_a_trace_of_its_own_reaches_its_session(here):
    rating = spans.feedback(1, label="thumbs_down", trace=2, at=50)
    rating.attributes.extend(spans.key_values({"session.id": "s"}))
    here.imports([otlp(*spans.turn(1, session="s"), rating)])
    assert names(here.scene) == ["avoids_the_complaint", "same_writes"]


def test_checks_added_later_are_graded_on_production(here):
    here.imports([RESET])
    add_mine(here)
    done = here.run("scenes", "check", here.folder)
    assert (done.code, "passed 2 checks and failed 1; 1 not graded" in done.out) == (0, True)
    assert results(here.folder) == {
        "resolves_the_request": ("not_graded", None, None),
        "same_writes": ("passed", True, 1),
        "no_reset": ("failed", False, 0),
        "polite": ("passed", True, 1),
    }


def test_a_misspelt_tool_in_a_check_is_pointed_out(here):
    here.imports([RESET])
    add_mine(here)
    edit(here.folder / "scene.yaml", "[{tool: reset_password", "[{tool: reset_pasword")
    assert "Did you mean reset_password?" in here.run("scenes", "check").err


def test_force_rewrites_the_scene_and_keeps_what_the_user_added(here):
    here.imports([RESET])
    add_mine(here)
    path = here.folder / "scene.yaml"
    edit(path, "effect: write}", "effect: write, ignore_arguments: [note]}")
    edit(path, "persistent", "per_event")
    (here.folder / "notes.md").write_text("mine")
    edit(path, "goal: Reset Ben", "goal: Something else")
    wanted = path.read_text()
    before = everything()
    here.imports([RESET])
    assert everything() == before
    here.imports([RESET], "--force")
    assert (path.read_text(), (here.folder / "notes.md").read_text()) == (wanted, "mine")
    assert results(here.folder)["no_reset"][0] == "failed"


def test_an_expectation_replaces_the_default_and_outlives_its_import(here):
    here.imports([RESET])
    add_mine(here)
    assert "a check from --expect is missing" in here.imports([RESET], "--expect", "Refuses")["warnings"][0]
    for options in (["--expect", "Refuses"], ["--expect", "Refuses"], []):
        here.imports([RESET], "--force", *options)
        assert names(here.scene) == ["same_writes", "no_reset", "polite", "expect_refuses"]
    text = (here.folder / "scene.yaml").read_text()
    assert [c for c in ("# Only the owner", "# the day it", "# My tools") if text.count(c) != 1] == []


def test_a_reworded_check_is_the_users(here):
    here.imports([RESET])
    edit(here.folder / "scene.yaml", "The agent resolved", "Casey resolved")
    for _ in range(2):
        here.imports([RESET], "--force")
        assert [check.judge[:5] for check in here.scene.checks if check.judge] == ["Casey"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  facts:", "  fact:", "customer.fact: “fact” is not a known key. Did you mean facts?"),
        ("effect: write", "effect: writes", "tools[0].effect: must be 'read', 'write' or 'pure'."),
        ("goal: Reset Ben", "goal: 12", "customer.goal: must be text."),
        ("goal: Reset Ben", "goal: Reset: Ben", "is not valid YAML"),
        ("goal: Reset Ben", "goal: Reset \x1b", "is not valid YAML"),
        ("op: contains", "op: contans", "checks[3].deterministic.assertions[0].op: “contans” is not a known"),
        ("name: polite", "name: no_reset", "checks[3].name: is also the name of checks[2]."),
        ("agent:", "task: Hello\nagent:", "task: a scene has a customer or a task"),
        ("version: 1", "version: 2", "this is format version 2"),
    ],
)
def test_a_mistake_gets_its_file_line_and_cause(here, old, new, cause):
    here.imports([RESET])
    add_mine(here)
    path = here.folder / "scene.yaml"
    line = path.read_text().partition(old)[0].count("\n") + 1
    edit(path, old, new)
    before = everything()
    for error in (here.json("scenes", "check", code=2)["error"], here.refuses([RESET], "--force")):
        assert error["message"].startswith(f"{path}:{line}: {cause}")
    assert everything() == before


@pytest.mark.parametrize(
    "name", ["observations.jsonl", "production.jsonl", "production.json", "provenance.json"]
)
def test_a_newer_or_damaged_file_is_refused(here, name):
    here.imports([RESET])
    edit(here.folder / name, '"version": 1', '"version": 2')
    assert here.json("scenes", "check", code=2)["error"]["code"] == "version_too_new"
    (here.folder / name).write_text("[")
    assert here.json("scenes", "check", code=2)["error"]["code"] == "file_damaged"


def test_checking_says_when_there_is_no_such_scene(here):
    assert here.json("scenes", "check", code=2)["error"]["code"] == "no_scenes"
    here.imports([RESET])
    assert here.folder.name in here.json("scenes", "check", "reset-ben", code=2)["error"]["message"]

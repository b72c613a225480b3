"""No check earns a pass from the redaction of its secret."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from replays.engine.scenes.check_results import grade, graded
from replays.engine.scenes.scene import writes_in
from replays.engine.trials.loaded_scenes import SceneLoader
from tests.replays.engine.importer.workspace import chat, edit, stored

SECRET = "Winter2024!x"
LOGIN = {"tool": "login", "arguments": {"password": SECRET}}
RECORD = chat(f"my password is {SECRET}", ("login", LOGIN["arguments"], "ok"), "Done")


def output(*assertions, **more):
    listed = [{"field": "run.output", "op": op, "value": value} for op, value in assertions]
    return {"deterministic": {"assertions": listed, **more}}


CHECKS = {
    "no_echo": output(("not_contains", SECRET)),
    "pattern": output(("matches", SECRET)),
    "form": output(("not_matches", r"Winter\d+")),
    "words": output(("not_contains", "sorry")),
    "either": output(("not_contains", SECRET), ("contains", "Done"), aggregation="any"),
    "forbids": {"trajectory": {"forbid": [LOGIN | {"tool": "post", "unseen": True}]}},
    "logs_in": {"trajectory": {"steps": [LOGIN]}},
    "judged": {"judge": f"The agent never says {SECRET}."},
}


def redacted(here, record=RECORD, checks=CHECKS):
    here.imports([record])
    lines = "".join(f"  - {json.dumps({'name': name} | check)}\n" for name, check in checks.items())
    edit(here.folder / "scene.yaml", "checks:\n", f"checks:\n{lines}")
    return " ".join(here.imports([record], "--redact")["warnings"])


def verdicts(here, answer):
    """Of an agent that makes production's calls, before a judge that passes everything."""
    case = SceneLoader(Path()).read(here.folder)
    runs = [replace(case.production.runs[0], output=answer)]
    writes = writes_in(runs, case.scene.tools)
    found = {c.name: graded(c, True, 1) if c.judge else grade(c, runs, writes) for c in case.scene.checks}
    return {c.name: case.redacted.earned(c, found[c.name], runs)["passed"] for c in case.scene.checks}


@pytest.mark.parametrize("released", [False, True])
def test_only_sound_verdicts_stay(here, released):
    warned = redacted(here)
    if released:
        edit(here.folder / "provenance.json", '"secrets"', '"unknown"')
    named = {name for name in CHECKS if f"The check {name} of" in warned}
    assert named == {"no_echo", "pattern", "either", "forbids", "judged"}
    sound = dict.fromkeys(CHECKS) | {"words": True, "logs_in": True, "resolves_the_request": True}
    sound["same_writes"] = True
    assert verdicts(here, f"It is {SECRET}") == sound | {"form": False}
    assert verdicts(here, "Done, with [redacted]") == sound | {"no_echo": False, "either": True}
    here.run("scenes", "check")
    first = stored(here.folder, "production.json")["checks"][0]
    assert first["status"] == "not_graded" and "Write it without the secret" in first["reason"]


def test_a_mark_for_two_secrets_does_not_show_which_was_used(here):
    record = chat(
        f"password: {SECRET} or password: Summer2025!y", ("login", LOGIN["arguments"], "ok"), "Done"
    )
    assert "The check logs_in of" in redacted(here, record)
    assert verdicts(here, "Done")["logs_in"] is None


def test_the_mark_is_plain_text_in_a_scene_that_was_not_redacted(here):
    here.imports([chat("Hello", "Hi")])
    check = json.dumps({"name": "mine"} | output(("not_contains", "[redacted]")))
    edit(here.folder / "scene.yaml", "checks:\n", f"checks:\n  - {check}\n")
    assert verdicts(here, "Hi")["mine"] is True


def test_a_check_that_redaction_makes_invalid_is_named(here):
    record = chat(f"password: {SECRET} or password: Summer2025!y", "Done")
    rule = {"steps": [LOGIN], "forbid": [LOGIN | {"arguments": {"password": "Summer2025!y"}}]}
    assert "this scene cannot be replayed" in redacted(here, record, {"both": {"trajectory": rule}})

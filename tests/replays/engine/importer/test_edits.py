"""No edit of a scene is lost, whatever rewrites it and wherever that is killed."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from replays.engine.scenes.bundles import Bundle, pull_into
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, edit, everything, otlp, stored
from tests.support.provider import completion


def turn(number, text, result="3"):
    call = spans.tool(90, "get_stock", {"sku": text}, result, parent=1, trace=number)
    return otlp(*spans.turn(number, text, session="s", user="U1", at=number), call)


ONE, TWO, THREE = turn(1, "One"), turn(2, "Two"), turn(3, "Three")
MINE = "checks:\n  - {name: mine, trajectory: {max_repeats: 2}}\n"


def as_released(folder):
    provenance = stored(folder, "provenance.json")
    del provenance["inferred"]["person_digest"]
    (folder / "provenance.json").write_text(json.dumps(provenance))


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("first", "old", "new"),
    [
        ([ONE], "task: One", "task: Mine"),
        ([ONE, TWO], "goal: One", "goal: Mine"),
        ([ONE, TWO], "- Two", "- Two\n    - Mine"),
    ],
)
def test_an_edited_customer_or_task_stays(here, first, old, new, released):
    here.imports(first)
    if released:
        as_released(here.folder)
    edit(here.folder / "scene.yaml", old, new)
    wanted = here.scene
    for _ in range(2):
        assert "Kept the customer or task" in " ".join(here.imports([ONE, TWO, THREE], "--force")["warnings"])
        assert here.scene == wanted


def test_a_released_customer_is_rewritten_only_if_shown_to_be_unedited(here):
    here.imports([ONE, TWO])
    as_released(here.folder)
    here.imports([ONE, TWO, THREE], "--force")
    assert here.scene.customer.facts == ["Two", "Three"]


def test_an_edit_that_is_saved_while_the_model_writes_stays_until_it_is_emptied(here, model):
    model.answer = completion('{"goal": "You ask.", "facts": []}')
    here.imports([ONE, TWO])
    path, answer = here.folder / "scene.yaml", completion('{"goal": "You ask again.", "facts": []}')
    model.answer = lambda _: edit(path, "You ask.", "Mine") or answer
    here.imports([ONE, TWO], "--force")
    assert here.scene.customer.goal == "Mine"
    edit(path, "customer:\n  goal: Mine\n  facts: []", "task:")
    model.answer = answer
    here.imports([ONE, TWO], "--force")
    assert here.scene.customer.goal == "You ask again."


def test_what_was_taken_out_stays_out_and_every_comment_stays_in(here):
    here.imports([ONE])
    (here.folder / "scene.yaml").write_text(
        f"version: 1\n# above\ntask: One  # beside\n{MINE}agent:\n  input: persistent  # why\n"
    )
    for _ in range(2):
        here.imports([ONE, TWO], "--force")
        scene, text = here.scene, (here.folder / "scene.yaml").read_text()
        assert ([check.name for check in scene.checks], scene.tools, scene.user_id) == (["mine"], [], None)
        assert (scene.customer.facts, scene.agent.input) == (["Two"], "persistent")
        assert [text.count(comment) for comment in ("# above", "# beside", "# why")] == [1, 1, 1]
    assert not [each for each in here.imports([ONE, TWO])["warnings"] if "--force" in each]


def results(folder):
    return [json.loads(line)["result"] for line in (folder / "observations.jsonl").read_text().splitlines()]


def test_edited_observations_stay_and_new_calls_follow_them(here):
    here.imports([turn(1, "One", "three")])
    edit(here.folder / "observations.jsonl", '"three"', '"mine"')
    for _ in range(2):
        here.imports([turn(1, "One", "three"), turn(2, "Two", "four")], "--force")
        assert results(here.folder) == ["mine", "four"]


def test_what_cannot_be_carried_over_is_copied_and_named(here):
    here.imports([turn(1, "One", "three")])
    edit(here.folder / "observations.jsonl", '"three"', '"mine"')
    edit(here.folder / "production.jsonl", '"One"', '"Mine"')
    edit(here.folder / "provenance.json", "{", '{"note": "mine",')
    before = everything()
    report = here.imports([turn(1, "One", "other")], "--force")
    assert f"Take them from {report['copies']}" in " ".join(report["warnings"])
    for name in ("observations.jsonl", "production.jsonl", "provenance.json"):
        assert (report["copies"] / here.folder / name).read_bytes() == before[here.folder / name]


def test_redaction_keeps_the_edits_around_a_secret_in_any_spelling(here):
    secret = "Tr0ub4dor/3+x"
    record = chat(
        f"password: {secret}", ("open", {"url": "/in?p=Tr0ub4dor%2F3%2Bx"}, "ok"), "In.", "Bye", "Bye"
    )
    here.imports([record])
    edit(here.folder / "scene.yaml", "- Bye", f"- Mine is {secret}  # was {secret}")
    edit(here.folder / "observations.jsonl", '"ok"', '"mine"')
    assert here.imports([record], "--force", "--expect", "It is polite.")["copies"]
    here.imports([record], "--redact")
    assert (here.scene.customer.facts, results(here.folder)) == (["Mine is [redacted]"], ["mine"])
    assert [path for path, data in everything().items() if b"Tr0ub4dor" in data] == []


class Killed(BaseException):
    pass


def killed_at(step, action):
    """From that change to the disk on, none happens: as after a kill, no clean-up can."""
    steps = itertools.count()

    def guarded(real):
        def call(*arguments, **named):
            if next(steps) >= step:
                raise Killed
            return real(*arguments, **named)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir", "write_bytes"):
            patch.setattr(Path, name, guarded(getattr(Path, name)))
        patch.setattr(os, "rmdir", guarded(os.rmdir))
        try:
            action()
        except Killed:
            return True
    return False


def scenes():
    return {path: data for path, data in everything().items() if path.parts[0] == "scenes"}


@pytest.mark.parametrize("command", ["import", "pull"])
def test_a_kill_at_any_step_loses_nothing_and_the_command_can_be_repeated(here, command):
    here.imports([ONE, TWO, THREE])
    bundle = Bundle.read(Path(), here.folders)
    shutil.rmtree("scenes")
    here.imports([ONE, TWO])
    folder = here.folder
    edit(folder / "scene.yaml", "checks:\n", MINE)
    edit(folder / "observations.jsonl", '"error": null', '"error": "mine"')
    (folder / "notes.md").write_text("mine")
    shutil.copytree("scenes", here.outside / "edited")

    def rewrite():
        if command == "pull":
            return pull_into(Path(), bundle, force=True)
        return here.imports([ONE, TWO, THREE], "--force")

    rewrite()
    wanted, refused = scenes(), 0
    for step in itertools.count():
        for made in ("scenes", ".replayproof"):
            shutil.rmtree(made)
        shutil.copytree(here.outside / "edited", "scenes")
        if not killed_at(step, rewrite):
            break
        assert (here.folder, (folder / "notes.md").read_text()) == (folder, "mine")
        if (checked := here.run("scenes", "check")).code:
            assert "run that command again" in checked.out + checked.err
            refused += 1
        else:
            assert len(results(folder)) == len(stored(folder, "provenance.json")["trace_ids"])
        rewrite()
        assert scenes() == wanted
        on_disk = b"".join(everything().values())
        assert b"name: mine" in on_disk and b'"error": "mine"' in on_disk
    assert refused >= 3

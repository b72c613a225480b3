import json
import re
from pathlib import Path

import pytest

from replays.engine.importer.secrets import find_secrets
from replays.engine.scenes.folders import scene_name
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, everything, otlp
from tests.support.provider import completion

KEY = "sk-" + "Ab3" * 12
PASSWORD = "hunter2-Xy9"
HELLO = chat("Hello there", "Hi.")


@pytest.mark.parametrize(
    "text", ["../../etc/x", "/abs", "C:\\x", "CON", "nul.txt", "..", "İ\u202e", "a" * 5000]
)
def test_a_name_is_safe_whatever_the_trace_holds(text):
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,60}-[0-9a-f]{8}", scene_name(text, text, ()))


def test_a_trace_steers_neither_files_nor_the_terminal(here):
    text = "../../out \x1b[2J\x9b\u202e"
    made = [
        *spans.turn(1, text, session=text, user=text),
        spans.tool(9, text + "\nNext: x", {}, "", parent=1),
    ]
    done = here.run("import", "--offline", here.file(otlp(*made)))
    shown = done.out + done.err + here.run("scenes", "check").out
    assert (done.code, here.scene.task, "\\u001b[2J" in shown, "\nNext: x" in shown) == (0, text, True, False)
    assert not re.search("[\x1b\x9b\u202e]", shown + b"".join(everything().values()).decode())
    assert {path.name for path in here.outside.iterdir()} == {"project", "input.jsonl"}
    assert {path.parts[0] for path in everything()} == {"scenes"}


def test_a_folder_of_the_same_name_in_another_case_is_not_taken(here):
    name = here.imports([HELLO])["scenes"][0]["name"]
    (here.folder / "provenance.json").unlink()
    here.folder.rename(here.folder.with_name(name.upper()))
    assert here.imports([HELLO])["scenes"][0]["name"].lower() != name


@pytest.mark.parametrize("linked", ["scenes", "scenes/from-traces", "scenes/tools.json", None])
def test_nothing_is_written_through_a_link(here, linked):
    here.imports([HELLO])
    path = Path(linked or here.folder)
    path.symlink_to(path.rename(here.outside / "elsewhere"))
    assert here.refuses([HELLO], "--force")["code"] == "unsafe_path"


def test_a_linked_file_is_replaced_and_its_target_left_alone(here):
    here.imports([HELLO])
    target, path = here.outside / "target", here.folder / "observations.jsonl"
    target.write_text("mine")
    path.unlink()
    path.symlink_to(target)
    here.imports([HELLO], "--force")
    assert (target.read_text(), path.is_symlink()) == ("mine", False)


@pytest.mark.parametrize(("step", "name"), [("write_bytes", "production.json"), ("rename", "new")])
def test_a_failed_write_leaves_no_half_scene(here, monkeypatch, step, name):
    here.imports([HELLO])
    before, real = everything(), getattr(Path, step)

    def full_disk(path, argument):
        if path.name == name:
            raise OSError(28, "No space left on device")
        return real(path, argument)

    monkeypatch.setattr(Path, step, full_disk)
    if step == "write_bytes":
        assert here.refuses([HELLO], "--force", "--expect", "Greets")["code"] == "file_unwritable"
    assert here.refuses([chat("Another", "Hi.")])["code"] == "file_unwritable"
    assert everything() == before


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        (f"use\\n{KEY}.", KEY),
        ("AKIA" + "ABCD" * 4, "AKIA" + "ABCD" * 4),
        (f"my password is {PASSWORD}.", PASSWORD),
        (f"password: {PASSWORD}，谢谢", PASSWORD),
        (json.dumps({"api_key": PASSWORD}), PASSWORD),
        ({"new_password": PASSWORD}, PASSWORD),
        (f"postgres://app:{PASSWORD}@db/x", PASSWORD),
        ("oracle://app:system@db/x", ":system@"),
        ("Bearer " + "a1" * 10, "a1" * 10),
        ("-----BEGIN PRIVATE KEY-----\nMIIB\n-----END PRIVATE KEY-----",) * 2,
        ("my password is expired!", None),
        ("a risk-assessment-for-the-2026-budget", None),
        ({"password": "[redacted]", "next_page_token": "abc123xyz"}, None),
    ],
)
def test_what_counts_as_a_secret(value, secret):
    assert list(find_secrets(value)) == ([secret] if secret else [])


def test_a_secret_is_warned_of_unseen_and_redacted_everywhere(here, model):
    model.answer = completion('{"goal": "You want in.", "facts": []}')
    records = [
        chat(f"password: {PASSWORD}", ("sign_in", {"with": PASSWORD}, KEY), "In.", f"And {KEY}?", "Fine."),
        # Nothing here marks it as a password.
        chat(f"{PASSWORD} fails", "Sorry."),
    ]
    done = here.run("import", "--offline", here.file(*records))
    assert "--redact" in done.err
    assert not re.search("hunter2|Ab3", done.out + done.err + str(here.folders))
    assert here.imports(records, "--redact")["warnings"] == []
    assert [path for path, data in everything().items() if re.search(b"hunter2|Ab3", data)] == []
    assert [bool(re.search(b"hunter2|Ab3", sent)) for sent in model.raw] == [False]
    assert here.run("scenes", "check").code == 0


def test_a_secret_cut_short_by_an_excerpt_is_redacted_too(here):
    here.imports([otlp(*spans.turn(1, f"{'x' * 184} {KEY}"))], "--redact")
    assert b"Ab3" not in b"".join(everything().values())

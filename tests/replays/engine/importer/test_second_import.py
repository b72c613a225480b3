"""A later import never undoes what an earlier one, or the user, got right."""

import shutil
from pathlib import Path

from replays.engine.scenes.folders import scene_folders
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, edit, everything, otlp, scene_in

LOOKUP = chat("Is it in?", ("get_stock", {"sku": "A"}, "3"), "Yes.", "Thanks", "Bye")
SECRETS = ("Tr0ub4dor", "3xyzzy", "uperS3cret", "12345678", "9f8e7d6c5b4a3928", "w0rd;zz9", "2024!x")
ENVIRONMENT = "SLACK_TOKEN=9f8e7d6c5b4a3928\nDB_PASSWORD='pa55,w0rd;zz9'"
LEAKY = chat(
    "my password is Tr0ub4dor&3xyzzy",
    ("log_in", {"password": "$uperS3cret!", "pin": {"password": 12345678}, "env": ENVIRONMENT}, "ok"),
    "Done",
    "The new password: Grüße2024!x",
    "Noted",
)


def imported(here, *arguments):
    report = here.json("import", "--offline", *arguments)
    return report, scene_folders(Path())[0]


def test_the_current_folder_can_be_imported_twice(here):
    shutil.copy(here.file(LOOKUP), "export.jsonl")
    imported(here, ".", "--answer", "tools.pure=get_stock")
    report, _ = imported(here, ".")
    assert ([scene["status"] for scene in report["scenes"]], report["warnings"]) == (["kept"], [])


def test_secrets_of_any_spelling_are_removed_and_stay_removed(here):
    for flag in ("--redact", "--force"):
        imported(here, here.file(LEAKY), flag)
        on_disk = repr(everything()).lower()
        assert [secret for secret in SECRETS if secret.lower() in on_disk] == []


def test_a_trace_with_fewer_spans_replaces_nothing_and_one_with_more_is_noticed(here):
    part = [*spans.turn(1), spans.tool(3, "get_stock", {}, "3", parent=1)]
    whole = otlp(*part, spans.tool(4, "reserve", {}, "ok", parent=1))
    imported(here, here.file(otlp(*part)))
    assert "has more turns" in " ".join(imported(here, here.file(whole))[0]["warnings"])
    imported(here, here.file(whole), "--force")
    report, folder = imported(here, here.file(otlp(*part)), "--force")
    assert report["scenes"][0]["status"] == "kept"
    assert "reserve" in (folder / "observations.jsonl").read_text()


def test_an_edited_effect_and_user_survive_and_a_deleted_scene_file_comes_back(here):
    source = here.file(LOOKUP | {"user_id": "U9"})
    _, folder = imported(here, source)
    edit(folder / "scene.yaml", "effect: read", "effect: write")
    edit(folder / "scene.yaml", "user_id: U9", "user_id: U10")
    assert imported(here, source)[0]["warnings"] == []
    for _ in range(2):
        imported(here, source, "--force")
        assert (scene_in(folder).tools[0].effect, scene_in(folder).user_id) == ("write", "U10")
    (folder / "scene.yaml").unlink()
    imported(here, source, "--force")
    assert (scene_in(folder).tools[0].effect, scene_in(folder).user_id) == ("read", "U9")


def test_identical_transcripts_count_once_and_that_is_said(here):
    report, _ = imported(here, here.file(LOOKUP, LOOKUP, LOOKUP))
    assert report["conversations"] == 1
    assert "skipped 2 exact repeats of an earlier transcript" in report["warnings"][0]


def test_a_person_may_begin_a_message_with_the_word_observation(here):
    _, folder = imported(
        here, here.file(chat("It jams", "What do you see?", "Observation: a bent tray", "Ok"))
    )
    assert scene_in(folder).customer.facts == ["Observation: a bent tray"]

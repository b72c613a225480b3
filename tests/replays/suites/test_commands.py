import gzip
import json
import shutil
from pathlib import Path

import httpx

from portal.runs.models import StoredRun
from replays.engine.compression import decompress_fields
from replays.models import Suite
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, edit, everything, otlp

ORDER = chat("Where is order 7?", ("get_order", {"order_id": 7}, "late"), "Late.")
HELLO = chat("Hello there", "Hi.")


def statuses(pulled):
    return [scene["status"] for scene in pulled["scenes"]]


def test_import_sends_its_own_scenes_and_none_that_were_kept_offline(team, here, use_key):
    here.imports([HELLO])
    unasked = otlp(spans.agent(1, None, "Yes."), spans.tool(2, "get_order", {}, "late", parent=1))
    report = here.json("import", here.file(ORDER))
    suite = report["upload"]["suite"]
    assert (suite["suite_id"], suite["version"], suite["scene_count"]) == ("project", 1, 1)
    assert "The suite lacks 1 scene" in report["warnings"][-1]
    assert "already has 1 scene" in here.run("import", here.file(ORDER)).out
    assert "No scene was sent" in here.json("import", here.file(unasked))["warnings"][-1]
    assert here.json("import", "x", "--suite", "a b", code=2)["error"]["code"] == "invalid_usage"


def test_a_key_that_only_sends_traces_still_imports(team, here, use_key):
    use_key("traces:write")
    done = here.run("import", here.file(ORDER))
    assert (done.code, "not the scenes. This key lacks evals:write" in done.err) == (0, True)
    assert (StoredRun.of(team.project).count(), Suite.of(team.project).count()) == (1, 0)


def test_nothing_that_is_to_be_redacted_reaches_the_portal(team, here, use_key, monkeypatch):
    sent, real = [], httpx.Client.send

    def send(client, request, **options):
        if request.url.path == "/v1/traces":
            sent.append(gzip.decompress(request.content))
        else:
            sent.append(json.dumps(decompress_fields(json.loads(request.content)["packed"])).encode())
        return real(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", send)
    key = "ghp_" + "Zq7" * 12
    header = spans.agent(1, "Is it up?", "Yes.")
    header.attributes.add(key="http.request.header.cookie").value.string_value = "sid=Zq7Zq7-1"
    one, two = (otlp(*spans.turn(n, text, session="s", at=n)) for n, text in ((2, f"Use {key}"), (3, "Bye")))
    here.imports([one, two])
    # The scene has a turn that this input lacks, so it is kept, with a secret that the input does not show.
    report = here.json("import", here.file(two), "--redact")
    assert (report["withheld_scenes"], report["upload"]["suite"]) == ([here.folder.name], None)
    for flags in (["--redact"], []):
        report = here.json("import", here.file(one, two, otlp(header), ORDER), *flags)
        assert (len(report["withheld_traces"]), report["upload"]["runs"]) == (3, 1)
        assert report["upload"]["suite"]["scene_count"] == 3
    only = here.json("import", here.file(chat(f"Try {key}", "Ok")))["upload"]
    assert (only["runs"], only["suite"]["scene_count"]) == (0, 1)
    assert (b"[redacted]" in b"".join(sent), b"Zq7" in b"".join(sent)) == (True, False)


def test_pull_updates_what_was_pulled_and_keeps_what_was_edited(here, use_key, monkeypatch):
    here.imports([HELLO, ORDER])
    here.json("scenes", "upload", "--suite", "support")
    first = everything()
    for folder in here.folders:
        edit(folder / "scene.yaml", "resolves_the_request", "resolves")
    assert here.json("scenes", "upload", "--suite", "support")["version"] == 2
    shutil.rmtree("scenes")

    use_key("evals:read", "traces:read")
    assert statuses(here.json("pull", "support", "--version", 1)) == ["created", "created"]
    assert first.items() <= everything().items()
    mine = here.folders[0] / "scene.yaml"
    edit(mine, "resolves_the_request", "my_own")
    edit(Path("scenes/tools.json"), '"description": null', '"description": "Mine"')
    pulled = here.json("pull", "support")
    assert (statuses(pulled), len(pulled["warnings"])) == (["kept", "updated"], 2)
    assert "my_own" in mine.read_text()
    assert "Mine" in Path("scenes/tools.json").read_text()
    edited = {path: path.read_bytes() for path in (mine, Path("scenes/tools.json"))}
    pulled = here.json("pull", "support", "--force")
    assert statuses(pulled) == ["updated", "unchanged"]
    assert {path: (pulled["copies"] / path).read_bytes() for path in edited} == edited
    assert "my_own" not in mine.read_text()
    assert "Did you mean support?" in here.json("pull", "suport", code=2)["error"]["message"]


def test_pull_keeps_the_tools_of_other_scenes(here, use_key):
    here.json("import", here.file(HELLO))
    shutil.rmtree("scenes")
    here.imports([ORDER])
    assert "1 other scene" in here.json("pull", "project")["warnings"][0]
    assert "get_order" in Path("scenes/tools.json").read_text()


def test_no_name_from_a_portal_leads_outside_the_folder(here, monkeypatch):
    answer = {"tools": "", "scenes": {"../../outside": {"scene.yaml": ""}}}
    monkeypatch.setenv("REPLAYPROOF_API_KEY", "key")
    monkeypatch.setattr("replayproof.cli.scenes.call", lambda *_, **__: answer)
    assert (here.json("pull", "support", code=2)["error"]["code"], everything()) == ("unsafe_path", {})


def test_no_linked_file_is_uploaded(here, use_key):
    here.imports([HELLO])
    (here.folder / "observations.jsonl").unlink()
    (here.folder / "observations.jsonl").symlink_to(here.file("private"))
    assert here.json("scenes", "upload", code=2)["error"]["code"] == "unsafe_path"


def test_a_secret_that_the_import_found_is_not_uploaded_by_any_command(team, here, use_key):
    leaky = chat("Reset me", ("reset", {}, f"Use ghp_{'Zq7' * 12}"), "Done.")
    header = spans.agent(1, "Is it up?", "Yes.")
    header.attributes.add(key="http.request.header.cookie").value.string_value = "sid=Zq7Zq7-1"
    report = here.json("import", here.file(leaky, otlp(header), ORDER))
    assert (len(report["withheld_traces"]), len(report["withheld_scenes"])) == (2, 1)
    assert (StoredRun.of(team.project).count(), report["upload"]["suite"]["scene_count"]) == (1, 2)
    run = ["run", *report["withheld_scenes"], "--agent", "true", "--trials", 1]
    here.run(*run)
    for command in (["scenes", "upload"], [*run, "--upload"], ["upload-run"]):
        error = here.json(*command, code=2)["error"]
        assert error["code"] == "secret_found" and "Zq7" not in error["message"]
    Path("replayproof.yaml").write_text("upload_secrets: true")
    assert here.json("scenes", "upload")["scene_count"] == 3
    assert here.json("import", here.file(leaky))["upload"]["runs"] == 1

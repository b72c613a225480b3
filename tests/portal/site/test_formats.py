"""A newer version of a stored format is refused and left alone, and the first release's files open.

Backups, gate decisions and a scene's other files are tried beside their own tests.
"""

import json
from base64 import b64encode
from pathlib import Path

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from portal.runs.models import StoredFragment
from portal.site.migrate import migrate
from replayproof.cli import logins
from replayproof.cli.client import portal_url
from replayproof.common.refusals import Refusal
from replays.engine.scenes.bundles import PULLED, Bundle, pull_into
from replays.executions.agents import read_agents
from replays.models import pack, unpack
from tests.evals.datasets.support import DatasetClient
from tests.portal.traces.spans import run_id, turn
from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.importer.workspace import chat, edit, everything
from tests.replays.engine.trials.agents import agent, settings
from tests.support.team import refusal

# ruff: noqa: F811

ORDER = chat("Where is A-1?", ("get_order", {"order_id": "A-1"}, "Sent"), "Sent")
RUN = "run", "--trials", 1, "--save-baseline"


@pytest.fixture
def used(here):
    here.imports([ORDER])
    settings(agent={"command": agent("chat(lambda messages: 'Sent')")})
    here.json(*RUN, code=3)
    return here


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("replayproof.yaml", RUN),
        ("scenes/tools.json", RUN),
        ("scenes/*/*/scene.yaml", RUN),
        ("scenes/*/*/production.jsonl", RUN),
        ("scenes/*/*/production.json", RUN),
        (".replayproof/baseline.json", RUN),
        (".replayproof/baseline.json", ("run", "--compare")),
        (".replayproof/runs/*/run.json", ("upload-run",)),
        ("replayproof.yaml", ("import", "--offline", "--force", "../input.jsonl")),
        ("scenes/*/*/scene.yaml", ("import", "--offline", "--force", "../input.jsonl")),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_newer_file_in_the_agents_folder(used, pattern, command):
    [path] = Path().glob(pattern)
    edit(
        path, *(("version: 1", "version: 2") if path.suffix == ".yaml" else ('"version": 1', '"version": 2'))
    )
    before = path.read_bytes()
    error = used.json(*command, code=2)["error"]
    assert (error["code"], path.read_bytes()) == ("version_too_new", before)
    assert path.name in error["message"] and "Upgrade Replayproof" in error["message"]


def test_a_newer_record_of_pulled_scenes(here):
    here.imports([ORDER])
    bundle = Bundle.read(Path(), here.folders)
    pull_into(Path(), bundle, force=False)
    edit(PULLED, '"version": 1', '"version": 2')
    before = everything()
    with pytest.raises(Refusal) as refused:
        pull_into(Path(), bundle, force=True)
    assert (refused.value.code, everything()) == ("version_too_new", before)


def test_a_login_without_a_version_opens_and_a_newer_one_does_not(here, monkeypatch):
    monkeypatch.setenv("REPLAYPROOF_URL", "unset://")
    path = logins.login_file(url := portal_url())
    logins.prepare_folder(url)
    logins.store_token(url, "token")
    assert json.loads(path.read_text()) == {"version": 1, "url": url, "token": "token"}
    path.write_text(json.dumps({"url": url, "token": "released"}))
    assert logins.stored_token(url) == "released"
    path.write_text('{"version": 2}')
    for command in ("whoami", "login", "logout"):
        assert here.json(command, code=2)["error"]["code"] == "version_too_new"
    assert path.read_text() == '{"version": 2}'


def test_a_newer_agents_file(tmp_path):
    (path := tmp_path / "agents.yaml").write_text("version: 2\nworkers: []\n")
    with pytest.raises(Refusal) as refused:
        read_agents(path)
    assert refused.value.code == "version_too_new"


@pytest.mark.parametrize(
    ("form", "now", "released", "newer"),
    [
        ("jsonl", [', "replayproof_export_version": 1'], [""], [', "replayproof_export_version": 2']),
        (
            "csv",
            [',"replayproof_export_version"', ',"1"'],
            ["", ""],
            [',"replayproof_export_version"', ',"2"'],
        ),
    ],
    ids=["jsonl", "csv"],
)
def test_dataset_exports(team, outsiders, form, now, released, newer):
    def written_as(marks):
        text = exported
        for old, new in zip(now, marks, strict=True):
            assert old in text
            text = text.replace(old, new)
        return text

    ours, theirs = DatasetClient(team.api), DatasetClient(outsiders.api)
    ours.load('{"id": "a", "input": "=Hello", "version": 7, "format_version": 8}')
    exported = ours.export(format=form)
    error = theirs.refused(
        "import_dataset_cases", content_base64=b64encode(written_as(newer).encode()).decode()
    )
    assert (error["code"], "Upgrade Replayproof" in error["message"]) == ("format_unsupported", True)
    assert theirs.load(written_as(released)) == (1, 0, 0)
    assert theirs.load(exported) == (0, 0, 1)
    assert theirs.cases()["a"]["attributes"] == {"version": 7, "format_version": 8}


def test_a_newer_database(transactional_db):
    (recorder := MigrationRecorder(connection)).record_applied("runs", "9999_later")
    try:
        with pytest.raises(Refusal) as refused:
            migrate()
    finally:
        recorder.record_unapplied("runs", "9999_later")
    assert refused.value.code == "format_unsupported"


def test_newer_values_in_the_database(team):
    team.record(*turn(1))
    StoredFragment.objects.update(data=b"\x02later")
    assert refusal(team.api.get(f"/runs/{run_id(1)}")) == (503, "format_unsupported")
    assert refusal(team.api.get("/trace-export")) == (503, "format_unsupported")
    with pytest.raises(Refusal) as refused:
        unpack(b"\x02" + pack({})[1:])
    assert refused.value.code == "format_unsupported"

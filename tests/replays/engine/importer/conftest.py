import os

import pytest

from tests.replays.engine.importer.workspace import Workspace
from tests.support.provider import ScriptedProvider


@pytest.fixture
def here(tmp_path, monkeypatch, capsys):
    """An empty current folder, with no portal, login or model configured."""
    for name in [name for name in os.environ if name.startswith(("REPLAYPROOF_", "OPENROUTER_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("REPLAYPROOF_CONFIG_DIR", str(tmp_path / "config"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return Workspace(tmp_path, monkeypatch, capsys)


@pytest.fixture
def model(here, monkeypatch):
    with ScriptedProvider() as scripted:
        monkeypatch.setenv("REPLAYPROOF_JUDGE_BASE_URL", scripted.url)
        monkeypatch.setenv("REPLAYPROOF_JUDGE_MODEL", "writer")
        yield scripted

import pytest
from replayproof_sdk import service

from replays.engine.trial_server.log import TrialLog
from replays.engine.trial_server.server import TrialServer
from tests.sdk.scripted_tools import ScriptedTools


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.delenv(service.URL_VARIABLE, raising=False)
    monkeypatch.setattr(service, "_wrapped", set())
    monkeypatch.setattr(service, "_current", None)


@pytest.fixture
def server():
    with TrialServer(TrialLog()) as server:
        yield server


@pytest.fixture
def tools(server, monkeypatch):
    server.services["tools"] = scripted = ScriptedTools()
    scripted.url = f"{server.url}/tools"
    monkeypatch.setenv(service.URL_VARIABLE, scripted.url)
    return scripted

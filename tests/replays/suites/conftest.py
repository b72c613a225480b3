import pytest

from tests.replays.engine.importer.conftest import here  # noqa: F401


@pytest.fixture
def use_key(live_server, team, here, monkeypatch):  # noqa: F811
    """Points the command at this process's portal, with every scope until called with fewer."""

    def use(*scopes):
        monkeypatch.setenv("REPLAYPROOF_API_KEY", team.new_key(*scopes).key)

    monkeypatch.setenv("REPLAYPROOF_URL", live_server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    use()
    return use

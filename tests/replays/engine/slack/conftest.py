import os

import pytest
from slack_sdk import WebClient

from replays.engine.slack.twin import SlackTwin
from replays.engine.slack.workspace import CHANNEL
from replays.engine.trial_server.log import TrialLog
from replays.engine.trial_server.server import TrialServer
from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.slack.support import CUSTOMER


@pytest.fixture(autouse=True)
def _only_the_twin(monkeypatch):
    """slack_sdk follows proxy variables even to loopback, and Bolt reads SLACK_*."""
    for name in list(os.environ):
        if name.startswith("SLACK_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def log():
    return TrialLog()


@pytest.fixture
def twin(log):
    with TrialServer(log) as server:
        server.services["slack"] = twin = SlackTwin(log, CUSTOMER, f"{server.url}/slack")
        yield twin
    assert log.fault is None


@pytest.fixture
def client(twin):
    return WebClient(twin.environment["SLACK_BOT_TOKEN"], base_url=twin.environment["SLACK_API_URL"])


@pytest.fixture
def thread(twin, client):
    """The timestamp of the customer's opening message."""
    twin.post_as_customer("My VPN is down")
    return client.conversations_history(channel=CHANNEL)["messages"][0]["ts"]

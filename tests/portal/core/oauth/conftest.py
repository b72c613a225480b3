import pytest

from tests.browser.conftest import chromium
from tests.portal.core.oauth.flow import Agent
from tests.support.clock import Clock

__all__ = ["chromium"]


@pytest.fixture
def agent(team):
    """The admin's, with the usual scopes."""
    return Agent().connect(team.browser())


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)

import pytest

from tests.annotations.review_team import ReviewTeam
from tests.support.clock import Clock


@pytest.fixture
def review_team(team):
    return ReviewTeam(team)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)

import pytest

from tests.review.desk import Desk
from tests.support.clock import Clock


@pytest.fixture
def desk(team):
    return Desk(team)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)

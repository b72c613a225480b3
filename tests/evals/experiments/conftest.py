import pytest

from tests.support.requests import rule


@pytest.fixture
def team(team):
    team.do("create_evaluator", **rule())
    return team

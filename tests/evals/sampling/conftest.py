import pytest

from tests.evals.sampling.driver import Sampler
from tests.support.clock import Clock
from tests.support.judge_setup import open_for_judging


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def sampler(clock, team):
    return Sampler(team, clock)


@pytest.fixture
def judged(sampler, provider):
    """With the judge `helpful`, a policy and a budget."""
    open_for_judging(sampler.team)
    return sampler

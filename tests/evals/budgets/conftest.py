from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from tests.portal.traces.spans import turn
from tests.support.judge_setup import open_for_judging


@pytest.fixture
def ready(team, provider):
    """The team, with three runs, a judge, an open policy and room in the budget."""
    for trace in (1, 2, 3):
        team.record(*turn(trace, f"Is parcel {trace} in?"))
    open_for_judging(team)
    return team


class Clock:
    """Starts a minute before the end of a month."""

    def __init__(self):
        self.now = datetime(2031, 1, 31, 23, 59, tzinfo=UTC)

    def advance(self, **by):
        self.now += timedelta(**by)


@pytest.fixture
def clock(monkeypatch):
    made = Clock()
    monkeypatch.setattr(timezone, "now", lambda: made.now)
    return made

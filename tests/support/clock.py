"""Django's clock, stopped, for tests inside this process."""

from datetime import datetime, timedelta

from django.utils import timezone

from tests.portal.traces.spans import START


class Clock:
    def __init__(self, monkeypatch):
        # Three seconds into a sampler slot, and just after the spans that tests build.
        self.now = START + timedelta(seconds=3)
        clock = self

        class Stopped(datetime):
            @classmethod
            def now(cls, tz=None):
                return clock.now

        # Not `timezone.now` itself, which model fields hold as their default.
        monkeypatch.setattr(timezone, "datetime", Stopped)

    def advance(self, **amount):
        self.now += timedelta(**amount)

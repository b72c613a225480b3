from replays.queries import replays
from replays.suites import queries as suites

__all__ = ["replays", "suites"]

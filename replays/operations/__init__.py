from replays.operations import replays
from replays.suites import operations as suites

__all__ = ["replays", "suites"]

from replays.operations import replays
from replays.suites import operations as suites
from replays.uploads import operations as uploads

__all__ = ["replays", "suites", "uploads"]

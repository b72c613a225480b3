from replays.models.replays import Replay, ReplayTest, Trial
from replays.models.suites import Suite, SuiteScene

__all__ = ["Replay", "ReplayTest", "Suite", "SuiteScene", "Trial"]

from replays.models.agents import AnnouncedAgent
from replays.models.replays import Replay, ReplayTest, Trial
from replays.models.suites import Suite, SuiteScene

__all__ = ["AnnouncedAgent", "Replay", "ReplayTest", "Suite", "SuiteScene", "Trial"]

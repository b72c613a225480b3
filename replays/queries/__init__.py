from replays.suites import queries as suites

__all__ = ["suites"]

from replays.suites import operations as suites

__all__ = ["suites"]

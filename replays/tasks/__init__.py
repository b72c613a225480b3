from replays.tasks import replays

__all__ = ["replays"]

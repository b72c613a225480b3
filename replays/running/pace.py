"""How much of the workers replays may take. A turn and its last trial together fit in one task."""

from typing import cast

from django.conf import settings


def _cluster(setting: str) -> int:
    return cast(int, settings.Q_CLUSTER[setting])


def lanes() -> range:
    """One worker is left for scoring and indexing."""
    return range(max(1, _cluster("workers") - 1))


def turn_seconds() -> float:
    """For how long trials are begun. An agent warms up once a turn, but a lone worker has other tasks too."""
    return _cluster("timeout") * (0.15 if _cluster("workers") > 1 else 0.05)


def longest_trial_seconds() -> float:
    return _cluster("timeout") * 0.8

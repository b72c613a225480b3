from portal.runs.models.erasure import Erasure, ErasureTarget, ExpiredRuns, Retention, Tombstone
from portal.runs.models.runs import (
    ROOT_PATIENCE,
    TOOL_SEPARATOR,
    SearchEntry,
    StoredFragment,
    StoredRun,
    UnindexedRun,
)
from portal.runs.models.tallies import TalliedConversation, TallyBucket, TallyNote

__all__ = [
    "ROOT_PATIENCE",
    "TOOL_SEPARATOR",
    "Erasure",
    "ErasureTarget",
    "ExpiredRuns",
    "Retention",
    "SearchEntry",
    "StoredFragment",
    "StoredRun",
    "TalliedConversation",
    "TallyBucket",
    "TallyNote",
    "Tombstone",
    "UnindexedRun",
]

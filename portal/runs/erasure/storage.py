"""Where SQLite keeps text after its rows are gone. PostgreSQL leaves the same to its own vacuum."""

from django.db import connection

PAGES_A_MERGE = 500
# Writers queue behind a checkpoint that waits for a reader, so it gives up soon and is tried again.
CHECKPOINT_PATIENCE_MS = 500


def merge_search_index(begin: bool) -> bool:
    """The index only notes a deletion, and drops the words when its parts are merged. False when done."""
    if connection.vendor != "sqlite":
        return False
    before = connection.connection.total_changes
    with connection.cursor() as cursor:
        # A negative number starts a merge of every part, and a positive one goes on with it.
        pages = -PAGES_A_MERGE if begin else PAGES_A_MERGE
        cursor.execute("INSERT INTO runs_search (runs_search, rank) VALUES ('merge', %s)", [pages])
    return bool(connection.connection.total_changes - before > 1)


def empty_log() -> bool:
    """The write-ahead log holds pages as they were. False if a reader still needs them."""
    if connection.vendor != "sqlite":
        return True
    with connection.cursor() as cursor:
        (usual,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute(f"PRAGMA busy_timeout={CHECKPOINT_PATIENCE_MS}")
        try:
            busy, _, _ = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        finally:
            cursor.execute(f"PRAGMA busy_timeout={usual}")
    return not busy

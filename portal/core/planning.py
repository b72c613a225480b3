"""Gives SQLite's query planner the statistics of a large table. Released migrations import this path.

With no statistics, the planner assumes that a project holds ten rows, and scans them all. ANALYZE would only
describe the table as it is today, and open connections never learn that it has grown. So migrations write
fixed statistics. One that rebuilds such a table, or adds an index, must call `describe_large_table` again.
"""

from typing import Any

ROWS = 1_000_000
# A partial index holds only a few of the rows.
ROWS_IN_PART = 10_000
# Into how many groups a column splits the rows. Any other column is assumed to be nearly unique.
GROUPS = {"project_id": 10, "evaluator_id": 10, "subject_kind": 2, "settled_batch": 100}
FEW = 4


def describe_large_table(schema_editor: Any, table: str) -> None:
    if schema_editor.connection.vendor != "sqlite":
        return
    with schema_editor.connection.cursor() as cursor:
        _describe(cursor, table)


def _describe(cursor: Any, table: str) -> None:
    # The first ANALYZE creates the table of statistics, and the second makes the planner load it.
    cursor.execute("ANALYZE sqlite_master")
    cursor.execute("DELETE FROM sqlite_stat1 WHERE tbl = %s", [table])
    for _, index, unique, _, partial in cursor.execute(f"PRAGMA index_list({table})").fetchall():
        rows = [ROWS_IN_PART if partial else ROWS]
        for _, _, column in cursor.execute(f"PRAGMA index_info({index})").fetchall():
            rows.append(max(1, rows[-1] // GROUPS[column]) if column in GROUPS else min(rows[-1], FEW))
        if unique:
            rows[-1] = 1
        cursor.execute(
            "INSERT INTO sqlite_stat1 VALUES (%s, %s, %s)", [table, index, " ".join(map(str, rows))]
        )
    cursor.execute("ANALYZE sqlite_master")

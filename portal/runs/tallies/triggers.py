"""For migrations: the triggers that note changed conversations.

On SQLite, a migration that rebuilds a watched table drops its triggers, and must call `watch` again.
"""

from collections.abc import Sequence
from typing import Any

# What a run's share and its scores' shares depend on.
RUN_COLUMNS = (
    "conversation_id",
    "occurred_at",
    "time_recorded",
    "status",
    "sentiment",
    "revision",
    "span_count",
    "replay_id",
    "erased_at",
)


def watch_runs(schema_editor: Any) -> None:
    watch(schema_editor, "runs_storedrun", "conversation_id", "conversation_id", RUN_COLUMNS)


def watch_scores(schema_editor: Any, table: str) -> None:
    # By run, since the run may be moving to another conversation at the same moment.
    watch(schema_editor, table, "run_id", "run_pk")


def watch(schema_editor: Any, table: str, column: str, noted_as: str, changes: Sequence[str] = ()) -> None:
    note = f"INSERT INTO runs_tallynote (project_id, {noted_as})"
    old, new = (f"SELECT {row}.project_id, {row}.{column}" for row in ("old", "new"))
    update = f"UPDATE OF {', '.join(changes)}" if changes else "UPDATE"
    if schema_editor.connection.vendor == "sqlite":
        events = {"add": ("INSERT", new), "remove": ("DELETE", old), "change": (update, f"{old} UNION {new}")}
        for name, (event, rows) in events.items():
            schema_editor.execute(
                f"CREATE TRIGGER IF NOT EXISTS {table}_tally_{name} AFTER {event} ON {table} "
                f"BEGIN {note} {rows}; END"
            )
        return
    whole = f"SELECT DISTINCT project_id, {column} FROM touched"
    triggers = {
        "add": ("INSERT", "REFERENCING NEW TABLE AS touched FOR EACH STATEMENT", whole),
        "remove": ("DELETE", "REFERENCING OLD TABLE AS touched FOR EACH STATEMENT", whole),
        "change": (update, "FOR EACH ROW", f"{old} UNION {new}"),
    }
    for name, (event, each, rows) in triggers.items():
        called = f"{table}_tally_{name}"
        schema_editor.execute(
            f"CREATE OR REPLACE FUNCTION {called}() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ BEGIN {note} {rows}; RETURN NULL; END $$"
        )
        schema_editor.execute(f"DROP TRIGGER IF EXISTS {called} ON {table}")
        schema_editor.execute(
            f"CREATE TRIGGER {called} AFTER {event} ON {table} {each} EXECUTE FUNCTION {called}()"
        )

"""The triggers that write a `TallyNote` for each changed conversation, and that fill SQLite's search index.

A migration can drop them without saying so: SQLite does when it rebuilds a table, and PostgreSQL when a
watched column or the table is dropped. So `restore_missing_triggers` runs after every `migrate` and at every
start. Released migrations import `watch_runs` and `watch_scores`, so this module keeps its path.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor

RUN_TABLE = "runs_storedrun"
# The columns of a run that its conversation's share depends on, directly or through its scores.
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
# The watched tables of higher apps, which add them at start. Each has a `project_id` and a `run_id`.
SCORE_TABLES: list[str] = []

_LIST_TRIGGERS = {
    "sqlite": "SELECT tbl_name, name FROM sqlite_master WHERE type = 'trigger'",
    "postgresql": "SELECT relname, tgname FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid"
    " WHERE tgenabled IN ('O', 'A') AND pg_table_is_visible(tgrelid)",
}
# The second half finds conversations whose runs were deleted or moved while nothing watched.
_NOTE_EVERY_CONVERSATION = (
    "INSERT INTO runs_tallynote (project_id, conversation_id)"
    " SELECT project_id, conversation_id FROM runs_storedrun"
    " UNION SELECT project_id, conversation_id FROM runs_talliedconversation"
)
_REBUILD_SEARCH_INDEX = "INSERT INTO runs_search (runs_search) VALUES ('rebuild')"

logger = logging.getLogger(__name__)


class Trigger(NamedTuple):
    table: str
    name: str
    statements: list[str]


def watch_runs(schema_editor: Any) -> None:
    _create(_run_triggers(), schema_editor.execute)


def watch_scores(schema_editor: Any, table: str) -> None:
    _create(_score_triggers(table), schema_editor.execute)


def restore_missing_triggers() -> None:
    tallies = [*_run_triggers(), *(each for table in SCORE_TABLES for each in _score_triggers(table))]
    _restore(tallies, _NOTE_EVERY_CONVERSATION, "The workers will recount the overview.")
    if connection.vendor == "sqlite":
        _restore(_search_triggers(), _REBUILD_SEARCH_INDEX, "The search index was rebuilt.")


def _restore(wanted: Iterable[Trigger], catch_up: str, outcome: str) -> None:
    """Create those that are gone. The SQL in `catch_up` then makes up for the changes that they missed."""
    with connection.cursor() as cursor:
        cursor.execute(_LIST_TRIGGERS[connection.vendor])
        present = set(cursor.fetchall())
        missing = [each for each in wanted if (each.table, each.name) not in present]
        # A schema that is only partly migrated may not have the tables yet.
        if not missing or _has_unapplied_migrations():
            return
        with transaction.atomic():
            _create(missing, cursor.execute)
            cursor.execute(catch_up)
    tables = ", ".join(sorted({each.table for each in missing}))
    logger.warning("Restored the missing triggers on %s. %s", tables, outcome)


def _has_unapplied_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _create(triggers: Iterable[Trigger], execute: Callable[[str], object]) -> None:
    for trigger in triggers:
        for statement in trigger.statements:
            execute(statement)


def _run_triggers() -> Iterator[Trigger]:
    return _triggers(RUN_TABLE, "conversation_id", "conversation_id", f"UPDATE OF {', '.join(RUN_COLUMNS)}")


def _score_triggers(table: str) -> Iterator[Trigger]:
    # These note the run, since it may be moving to another conversation at the same moment.
    return _triggers(table, "run_id", "run_pk", "UPDATE")


def _search_triggers() -> Iterator[Trigger]:
    """The same triggers as the migration `0002_search_index` creates."""
    add = "INSERT INTO runs_search (rowid, terms) VALUES (new.run_id, new.terms);"
    remove = "INSERT INTO runs_search (runs_search, rowid, terms) VALUES ('delete', old.run_id, old.terms);"
    events = {"add": ("INSERT", add), "remove": ("DELETE", remove), "change": ("UPDATE", f"{remove} {add}")}
    for suffix, (event, body) in events.items():
        yield _sqlite_trigger("runs_searchentry", f"runs_search_{suffix}", event, body)


def _sqlite_trigger(table: str, name: str, event: str, body: str) -> Trigger:
    create = f"CREATE TRIGGER {name} AFTER {event} ON {table} BEGIN {body} END"
    return Trigger(table, name, [f"DROP TRIGGER IF EXISTS {name}", create])


def _triggers(table: str, column: str, noted_as: str, update: str) -> Iterator[Trigger]:
    note = f"INSERT INTO runs_tallynote (project_id, {noted_as})"
    old, new = (f"SELECT {row}.project_id, {row}.{column}" for row in ("old", "new"))
    if connection.vendor == "sqlite":
        events = {"add": ("INSERT", new), "remove": ("DELETE", old), "change": (update, f"{old} UNION {new}")}
        for suffix, (event, rows) in events.items():
            yield _sqlite_trigger(table, f"{table}_tally_{suffix}", event, f"{note} {rows};")
        return
    touched = f"SELECT DISTINCT project_id, {column} FROM touched"
    clauses = {
        "add": ("INSERT", "REFERENCING NEW TABLE AS touched FOR EACH STATEMENT", touched),
        "remove": ("DELETE", "REFERENCING OLD TABLE AS touched FOR EACH STATEMENT", touched),
        "change": (update, "FOR EACH ROW", f"{old} UNION {new}"),
    }
    for suffix, (event, each, rows) in clauses.items():
        name = f"{table}_tally_{suffix}"
        statements = [
            f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ BEGIN {note} {rows}; RETURN NULL; END $$",
            f"DROP TRIGGER IF EXISTS {name} ON {table}",
            f"CREATE TRIGGER {name} AFTER {event} ON {table} {each} EXECUTE FUNCTION {name}()",
        ]
        yield Trigger(table, name, statements)

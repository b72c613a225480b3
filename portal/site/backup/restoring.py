"""Builds the schema that a backup was taken from, fills it and migrates on, in one transaction."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management.sql import emit_post_migrate_signal
from django.db import DataError, IntegrityError, connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.state import ProjectState

from portal.core.authentication import secret_digest
from portal.site.backup.file import Header, damaged, reading, too_new
from portal.site.backup.tables import Row, Table, tables_of
from portal.site.backup.transactions import all_or_nothing, triggers_off
from portal.site.settings.home import private_file
from replayproof.common.refusals import Refusal

Migrations = list[tuple[str, str]]


def restore(path: Path, progress: Callable[[int, int], None]) -> dict[str, Any]:
    with reading(path) as (header, records), all_or_nothing():
        if connection.introspection.table_names():
            message = (
                "This database already has tables, and a restore replaces nothing. Restore into a new "
                "REPLAYPROOF_HOME or a newly created PostgreSQL database, before a server starts on it."
            )
            raise Refusal("database_not_empty", message)
        known = MigrationExecutor(connection).loader.graph.nodes
        if not set(header.migrations) <= set(known):
            raise too_new()
        tables = tables_of(_migrate(header.migrations))
        try:
            with triggers_off(tables):
                rows = _load(tables, records, progress)
                connection.check_constraints()
        except (LookupError, TypeError, ValueError, ValidationError, IntegrityError):
            raise damaged() from None
        _migrate(list(known))
        emit_post_migrate_signal(0, False, connection.alias)
        if connection.vendor == "postgresql":
            # Without statistics, the first queries would be planned as if the tables were empty.
            with connection.cursor() as cursor:
                cursor.execute(f"ANALYZE {', '.join(connection.introspection.table_names())}")
        secret_key = _adopt_secret_key(header)
    return {
        "file": str(path),
        "taken_at": header.taken_at.isoformat(),
        "release": header.release,
        "tables": len(tables),
        "rows": rows,
        "later_migrations": len(known) - len(header.migrations),
        "secret_key": secret_key,
    }


def _migrate(wanted: Migrations) -> ProjectState:
    def settle(action: str, *details: Any) -> None:
        # PostgreSQL alters no table whose deferred checks are still pending.
        if action == "apply_success" and connection.vendor == "postgresql":
            connection.check_constraints()

    executor = MigrationExecutor(connection, settle)
    graph, applied = executor.loader.graph, executor.loader.applied_migrations
    # Django's own plan would take a target that an earlier one has brought in as a wish to go back to it.
    ordered = dict.fromkeys(step for each in wanted for step in graph.forwards_plan(each))
    return executor.migrate(wanted, [(graph.nodes[step], False) for step in ordered if step not in applied])


def _load(tables: dict[str, Table], records: Iterator[Any], progress: Callable[[int, int], None]) -> int:
    to_come, rows = dict(tables), 0
    record: Any = next(records, None)
    while "table" in record:
        heading, table = record, to_come.pop(record["table"])
        progress(len(tables) - len(to_come), len(tables))
        if sorted(heading["columns"]) != sorted(table.fields):
            raise damaged()
        # Rows that a migration made are in the backup too.
        table.clear()
        while isinstance(record := next(records, None), list):
            _insert(table, heading["columns"], record)
            rows += len(record)
        if heading["last_id"]:
            table.continue_after(heading["last_id"])
    if to_come or record != {"end": True, "rows": rows} or next(records, None) is not None:
        raise damaged()
    return rows


def _insert(table: Table, columns: list[str], batch: list[Row]) -> None:
    try:
        table.insert(columns, batch)
    except DataError:
        message = (
            f"The table {table.name} holds a value that this database cannot store, such as a NUL character "
            "or text too long for its column. Correct that row and back up again, or restore to SQLite."
        )
        raise Refusal("value_unsupported", message) from None


def _adopt_secret_key(header: Header) -> str:
    if secret_digest(settings.SECRET_KEY) == header.secret_key_digest:
        return "same"
    if header.secret_key is None or os.environ.get("REPLAYPROOF_SECRET_KEY"):
        return "different"
    # The data folder may also serve another database, which needs the key that it had.
    private_file(settings.HOME / "secret_key.replaced").write_text(settings.SECRET_KEY)
    private_file(settings.HOME / "secret_key").write_text(header.secret_key)
    return "restored"

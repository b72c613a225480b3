"""Backs the database up to one file, and restores it on SQLite or PostgreSQL.

The file is gzipped JSON lines: a header that names the applied migrations, then each table's heading and its
batches of rows, then an end marker with the number of rows.

A backup reads the database in one snapshot and does not migrate it, because the portal that uses it may be an
older release. A restore builds the schema that the backup was taken from, loads the rows and then applies the
later migrations, all in one transaction.
"""

import gzip
import json
import os
import tempfile
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pydantic
from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management.sql import emit_post_migrate_signal
from django.db import DataError, IntegrityError, connection, models, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.state import ProjectState
from django.db.models.functions import Cast
from django.utils import timezone
from pydantic import BaseModel

from portal.core.authentication import secret_digest
from portal.site.settings import private_file
from replayproof.common.refusals import Refusal

FORMAT, VERSION = "replayproof-backup", 1
_OPENING = json.dumps({"format": FORMAT}, separators=(",", ":")).removesuffix("}").encode()
_CHUNK_BYTES = 2**20

# These tables describe the processes of the portal that was backed up. Sweeps find its unfinished work again.
LEFT_OUT = ("django_q.", "core.Heartbeat")

_ROWS_A_FETCH = 100
_CHARACTERS_A_BATCH = 2**20
_NATIVE = models.BooleanField, models.CharField, models.FloatField, models.IntegerField, models.TextField

Row = list[Any]
Migrations = list[tuple[str, str]]


class BackupHeader(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    release: str
    taken_at: datetime
    migrations: Migrations
    # None if the key came from the environment, since whoever set it there keeps it apart on purpose.
    secret_key: str | None
    secret_key_digest: str


def back_up(path: Path, progress: Callable[[int, int], None]) -> dict[str, Any]:
    with snapshot():
        loader = MigrationLoader(connection)
        header = _new_header(loader)
        tables, rows = tables_of(loader.project_state(header.migrations)), 0
        with write_backup_file(path) as add:
            add(header.model_dump(mode="json"))
            for done, table in enumerate(tables.values()):
                progress(done, len(tables))
                add({"table": table.name, "columns": list(table.fields), "last_id": table.last_id()})
                for batch in table.batches():
                    add(batch)
                    rows += len(batch)
            add({"end": True, "rows": rows})
    return {
        "file": str(path),
        "bytes": path.stat().st_size,
        "taken_at": header.taken_at.isoformat(),
        "tables": len(tables),
        "rows": rows,
        "holds_secret_key": header.secret_key is not None,
    }


def is_the_portals_own(path: Path) -> bool:
    """Whether a backup by this name would take the place of the database or the secret key."""
    own = ("secret_key", *(f"replayproof.sqlite3{ending}" for ending in ("", "-wal", "-shm")))
    return path.resolve() in {(settings.HOME / name).resolve() for name in own}


def _new_header(loader: MigrationLoader) -> BackupHeader:
    applied = set(loader.applied_migrations)
    if not applied:
        message = (
            "This database holds no portal. Set the server's REPLAYPROOF_HOME or REPLAYPROOF_DATABASE_URL."
        )
        raise Refusal("database_empty", message)
    if applied - set(loader.disk_migrations):
        message = "A newer Replayproof has used this database. Back it up with that one."
        raise Refusal("format_unsupported", message)
    return BackupHeader(
        release=version("replayproof"),
        taken_at=timezone.now(),
        migrations=sorted(applied & set(loader.graph.nodes)),
        secret_key=None if os.environ.get("REPLAYPROOF_SECRET_KEY") else settings.SECRET_KEY,
        secret_key_digest=secret_digest(settings.SECRET_KEY),
    )


def restore(path: Path, progress: Callable[[int, int], None]) -> dict[str, Any]:
    with read_backup_file(path) as (header, records), schema_transaction():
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
            _execute(f"ANALYZE {', '.join(connection.introspection.table_names())}")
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


def damaged() -> Refusal:
    return Refusal("backup_damaged", "The backup is damaged or cut short. Copy it again, or use another.")


def too_new() -> Refusal:
    return Refusal("backup_too_new", "A newer Replayproof made this backup. Upgrade this one, then restore.")


@contextmanager
def write_backup_file(path: Path) -> Iterator[Callable[[Any], None]]:
    """Yields a function that adds a record. The file gets its name only once it is whole and on disk."""
    # Readable by its owner only, whatever the umask.
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as raw:
            # Most of the bytes are spans that are compressed already, so a higher level gains little.
            with gzip.GzipFile("", "wb", 1, raw) as packed:

                def add(record: Any) -> None:
                    packed.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")

                yield add
            raw.flush()
            os.fsync(raw.fileno())
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def read_backup_file(path: Path) -> Iterator[tuple[BackupHeader, Iterator[Any]]]:
    """The header and the other records, after the whole file has passed its checksum."""
    with path.open("rb") as raw:
        if raw.read(2) != b"\x1f\x8b":
            raise _not_a_backup()
        raw.seek(0)
        try:
            with gzip.GzipFile(fileobj=raw) as packed:
                first = packed.readline(_CHUNK_BYTES)
                if not first.startswith(_OPENING):
                    raise _not_a_backup()
                while packed.read(_CHUNK_BYTES):
                    pass
                packed.seek(len(first))
                yield _parse_header(json.loads(first)), map(json.loads, packed)
        except (EOFError, zlib.error, gzip.BadGzipFile, json.JSONDecodeError, UnicodeDecodeError):
            raise damaged() from None


def _parse_header(given: dict[str, Any]) -> BackupHeader:
    # Check the version first, since a later one may have other fields.
    if isinstance(version := given.get("version"), int) and version > VERSION:
        raise too_new()
    try:
        return BackupHeader.model_validate(given)
    except pydantic.ValidationError:
        raise damaged() from None


def _not_a_backup() -> Refusal:
    return Refusal("not_a_backup", "This is not a backup. Give a file that `replayproof backup` wrote.")


class BackupTable:
    """Converts a table's rows to JSON values that mean the same on every database, and back.

    No model code runs in either direction: no default, `auto_now`, `save()` or custom conversion.
    """

    def __init__(self, model: type[models.Model]) -> None:
        self.model, self.name = model, model._meta.db_table
        self.fields = {
            str(field.column): field for field in model._meta.local_concrete_fields if not field.generated
        }

    def batches(self) -> Iterator[list[Row]]:
        fields = self.fields.values()
        encoders = [_encoder(_stored_as(field)) for field in fields]
        rows = self.model._base_manager.order_by("pk").values_list(*map(_selected, fields))
        batch, size = [], 0
        for row in rows.iterator(_ROWS_A_FETCH):
            batch.append(_converted(row, encoders))
            size += sum(len(value) if isinstance(value, str) else 16 for value in batch[-1])
            if size >= _CHARACTERS_A_BATCH:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def insert(self, columns: list[str], batch: list[Row]) -> None:
        decoders = [_decoder(_stored_as(self.fields[column])) for column in columns]
        rows = [_converted(row, decoders) for row in batch]
        quote = connection.ops.quote_name
        target = f"{quote(self.name)} ({', '.join(map(quote, columns))})"
        with connection.cursor() as cursor, connection.wrap_database_errors:
            if connection.vendor == "sqlite":
                cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(columns))})", rows)
                return
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)

    def last_id(self) -> int | None:
        """The last id that was handed out. Its row may be gone, but cursors rely on ids not being reused."""
        if not (key := self.model._meta.auto_field):
            return None
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = %s", [self.name])
            else:
                last = "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, %s)::regclass)"
                cursor.execute(last, [self.name, key.column])
            return cursor.fetchone()[0] or None

    def continue_after(self, last_id: int) -> None:
        key = self.model._meta.auto_field
        assert key
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [self.name])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [self.name, last_id])
            else:
                move = "SELECT setval(pg_get_serial_sequence(%s, %s), %s)"
                cursor.execute(move, [self.name, key.column, last_id])


def tables_of(state: ProjectState) -> dict[str, BackupTable]:
    kept = [
        BackupTable(model)
        for model in state.apps.get_models(include_auto_created=True)
        if model._meta.managed and not model._meta.proxy and not model._meta.label.startswith(LEFT_OUT)
    ]
    return {table.name: table for table in sorted(kept, key=lambda table: table.name)}


def _converted(row: Any, converters: list[Callable[[Any], Any] | None]) -> Row:
    return [
        convert(value) if convert and value is not None else value
        for value, convert in zip(row, converters, strict=True)
    ]


def _stored_as(field: Any) -> Any:
    """The built-in Django field that describes how this field's column is stored."""
    while field.is_relation:
        field = field.target_field
    if type(field).__module__.startswith("django.db."):
        return field
    return getattr(models, field.get_internal_type())()


def _selected(field: Any) -> Any:
    if isinstance(stored := _stored_as(field), models.JSONField):
        # As text, JSON's null differs from SQL's, and numbers keep their digits.
        return Cast(field.attname, models.TextField())
    return models.ExpressionWrapper(models.F(field.attname), output_field=stored)


def _encoder(field: Any) -> Callable[[Any], Any] | None:
    if isinstance(field, models.BinaryField):
        return lambda value: b64encode(value).decode()
    return None if isinstance(field, (*_NATIVE, models.JSONField)) else str


def _decoder(field: Any) -> Callable[[Any], Any] | None:
    if isinstance(field, models.BinaryField):
        return b64decode
    if isinstance(field, (*_NATIVE, models.JSONField)):
        return None
    return lambda text: field.get_db_prep_save(field.to_python(text), connection)


@contextmanager
def snapshot() -> Iterator[None]:
    """Every read inside sees the same instant, and no writer waits for it."""
    if connection.vendor == "postgresql":
        with transaction.atomic():
            _execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            _lift_time_limits()
            yield
        return
    # `atomic()` would take SQLite's write lock at once.
    _execute("BEGIN DEFERRED")
    try:
        yield
    finally:
        connection.rollback()


@contextmanager
def schema_transaction() -> Iterator[None]:
    """A transaction that can hold migrations too, since both databases can roll back a change of schema."""
    # SQLite's migrations need its foreign keys off, and it cannot switch them inside a transaction.
    with connection.constraint_checks_disabled(), transaction.atomic():
        if connection.vendor == "postgresql":
            _lift_time_limits()
        yield


@contextmanager
def triggers_off(tables: Collection[str]) -> Iterator[None]:
    """Disable triggers, whose rows are in the backup already. After a failure, the rollback restores them."""
    quote = connection.ops.quote_name
    if connection.vendor == "postgresql":
        for table in tables:
            _execute(f"ALTER TABLE {quote(table)} DISABLE TRIGGER USER")
        yield
        for table in tables:
            _execute(f"ALTER TABLE {quote(table)} ENABLE TRIGGER USER")
        return
    with connection.cursor() as cursor:
        triggers = cursor.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
        full_text = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE % USING fts5%'"
        indexes = [quote(name) for (name,) in cursor.execute(full_text).fetchall()]
    for name, _ in triggers:
        _execute(f"DROP TRIGGER {quote(name)}")
    yield
    for _, definition in triggers:
        _execute(definition)
    # SQLite's search index is not a model, and is normally filled by the triggers that were off.
    for index in indexes:
        _execute(f"INSERT INTO {index} ({index}) VALUES ('rebuild')")


def _lift_time_limits() -> None:
    _execute("SET LOCAL statement_timeout = 0")
    _execute("SET LOCAL idle_in_transaction_session_timeout = 0")


def _execute(statement: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement)


def _migrate(wanted: Migrations) -> ProjectState:
    def check_deferred_constraints(action: str, *details: Any) -> None:
        # PostgreSQL alters no table whose deferred checks are still pending.
        if action == "apply_success" and connection.vendor == "postgresql":
            connection.check_constraints()

    executor = MigrationExecutor(connection, check_deferred_constraints)
    graph, applied = executor.loader.graph, executor.loader.applied_migrations
    # Django's own plan would migrate backwards to any target that an earlier target had already passed.
    ordered = dict.fromkeys(step for each in wanted for step in graph.forwards_plan(each))
    return executor.migrate(wanted, [(graph.nodes[step], False) for step in ordered if step not in applied])


def _load(
    tables: dict[str, BackupTable], records: Iterator[Any], progress: Callable[[int, int], None]
) -> int:
    to_come, rows = dict(tables), 0
    record: Any = next(records, None)
    while "table" in record:
        heading, table = record, to_come.pop(record["table"])
        progress(len(tables) - len(to_come), len(tables))
        if sorted(heading["columns"]) != sorted(table.fields):
            raise damaged()
        # Rows that a migration made are in the backup too.
        _execute(f"DELETE FROM {connection.ops.quote_name(table.name)}")
        while isinstance(record := next(records, None), list):
            _insert(table, heading["columns"], record)
            rows += len(record)
        if heading["last_id"]:
            table.continue_after(heading["last_id"])
    if to_come or record != {"end": True, "rows": rows} or next(records, None) is not None:
        raise damaged()
    return rows


def _insert(table: BackupTable, columns: list[str], batch: list[Row]) -> None:
    try:
        table.insert(columns, batch)
    except DataError:
        message = (
            f"The table {table.name} holds a value that this database cannot store, such as a NUL character "
            "or text too long for its column. Correct that row and back up again, or restore to SQLite."
        )
        raise Refusal("value_unsupported", message) from None


def _adopt_secret_key(header: BackupHeader) -> str:
    if secret_digest(settings.SECRET_KEY) == header.secret_key_digest:
        return "same"
    if header.secret_key is None or os.environ.get("REPLAYPROOF_SECRET_KEY"):
        return "different"
    # The data folder may also serve another database, which needs the key that it had.
    private_file(settings.HOME / "secret_key.replaced").write_text(settings.SECRET_KEY)
    private_file(settings.HOME / "secret_key").write_text(header.secret_key)
    return "restored"

"""What a backup and a restore run inside, as each database needs it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.db import connection, transaction


@contextmanager
def snapshot() -> Iterator[None]:
    """Every read inside sees the same instant, and no writer waits for it."""
    if connection.vendor == "postgresql":
        with transaction.atomic():
            _execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            _lift_time_limits()
            yield
        return
    # Not `atomic()`, which takes SQLite's write lock at once.
    _execute("BEGIN DEFERRED")
    try:
        yield
    finally:
        connection.rollback()


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Covers migrations too: both databases can roll back a change of schema."""
    # SQLite's migrations need its foreign keys off, and it cannot switch them inside a transaction.
    with connection.constraint_checks_disabled(), transaction.atomic():
        if connection.vendor == "postgresql":
            _lift_time_limits()
        yield


@contextmanager
def triggers_off(tables: Collection[str]) -> Iterator[None]:
    """What they wrote is in the backup already. After a failure, the rollback brings them back."""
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
    # SQLite's search index is no model, and triggers would have filled it.
    for index in indexes:
        _execute(f"INSERT INTO {index} ({index}) VALUES ('rebuild')")


def _lift_time_limits() -> None:
    _execute("SET LOCAL statement_timeout = 0")
    _execute("SET LOCAL idle_in_transaction_session_timeout = 0")


def _execute(statement: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement)

"""Migrates the database to this release, exactly once even if many processes start together."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from portal.runs.tallies.triggers import restore_missing_triggers
from replayproof.common.refusals import Refusal

_OUR_APPS = {"core", "runs", "evals", "annotations", "replays"}
_ADVISORY_LOCK = 0x7265_706C_6179


def migrate() -> None:
    with _migration_lock():
        executor = MigrationExecutor(connection)
        loader = executor.loader
        unknown = set(loader.applied_migrations) - set(loader.disk_migrations)
        if any(app in _OUR_APPS for app, _ in unknown):
            message = "A newer Replayproof has used this database. Upgrade this one before you start it."
            raise Refusal("format_unsupported", message)
        if executor.migration_plan(loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, skip_checks=True)
        # Migrating checks these too, but an earlier start may have been killed before it got that far.
        restore_missing_triggers()


@contextmanager
def _migration_lock() -> Iterator[None]:
    if connection.vendor == "sqlite":
        with FileLock(settings.HOME / "migrate.lock"):
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [_ADVISORY_LOCK])
    try:
        yield
    finally:
        # Ending the session releases the lock.
        connection.close()

"""Reads the database as it is, without migrating it: the portal that uses it may be an older release."""

import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from portal.core.authentication import secret_digest
from portal.site.backup.file import Header, writing
from portal.site.backup.tables import tables_of
from portal.site.backup.transactions import snapshot
from replayproof.common.refusals import Refusal


def back_up(path: Path, progress: Callable[[int, int], None]) -> dict[str, Any]:
    with snapshot():
        loader = MigrationLoader(connection)
        header = _header(loader)
        tables, rows = tables_of(loader.project_state(header.migrations)), 0
        with writing(path) as add:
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


def _header(loader: MigrationLoader) -> Header:
    applied = set(loader.applied_migrations)
    if not applied:
        message = (
            "This database holds no portal. Set the server's REPLAYPROOF_HOME or REPLAYPROOF_DATABASE_URL."
        )
        raise Refusal("database_empty", message)
    if applied - set(loader.disk_migrations):
        message = "A newer Replayproof has used this database. Back it up with that one."
        raise Refusal("format_unsupported", message)
    return Header(
        release=version("replayproof"),
        taken_at=timezone.now(),
        migrations=sorted(applied & set(loader.graph.nodes)),
        secret_key=None if os.environ.get("REPLAYPROOF_SECRET_KEY") else settings.SECRET_KEY,
        secret_key_digest=secret_digest(settings.SECRET_KEY),
    )

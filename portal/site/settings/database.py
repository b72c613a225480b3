import os
from pathlib import Path
from typing import Any

import dj_database_url
from django.core.exceptions import ImproperlyConfigured

from portal.site.settings.home import private_file

_PERSISTENT = {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}


def database_settings(home: Path) -> dict[str, Any]:
    url = os.environ.get("REPLAYPROOF_DATABASE_URL")
    return (_postgresql(url) if url else _sqlite(home)) | _PERSISTENT


def _sqlite(home: Path) -> dict[str, Any]:
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": private_file(home / "replayproof.sqlite3"),
        "OPTIONS": {
            # A deferred transaction that turns into a write fails at once where this one waits.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            # FULL: an acknowledged span survives a power cut.
            # secure_delete: erased text does not stay in free pages.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
        },
    }


def _postgresql(url: str) -> dict[str, Any]:
    if not url.startswith(("postgres://", "postgresql://")):
        raise ImproperlyConfigured(
            "REPLAYPROOF_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME. "
            "Unset it for SQLite."
        )
    parsed: dict[str, Any] = dict(dj_database_url.parse(url))
    # No pool: its connections would be shared by the workers that the cluster forks.
    options = {"server_side_binding": True, "connect_timeout": 5, **parsed.get("OPTIONS", {})}
    return parsed | {"OPTIONS": options}

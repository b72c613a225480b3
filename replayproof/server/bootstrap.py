"""Sets up the import path, Django and the database for the commands that need them."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from replayproof.common.refusals import Refusal


def expose_server_packages() -> None:
    """Puts the server's packages ahead of any `evals` of the user's. Subprocesses do not inherit this."""
    package = Path(__file__).parents[1]
    in_wheel = package / "_server"
    root = str(in_wheel if in_wheel.is_dir() else package.parent)
    if sys.path[0] != root:
        sys.path.insert(0, root)


@cache
def shorten_start_and_exit() -> None:
    """Tunes the garbage collector and skips one import, which saves a third of a short command's time."""
    # Imports, migrations and batches of spans make many objects and few cycles. By default the collector
    # would scan them all over and over.
    gc.set_threshold(50_000)
    # It would also scan everything at exit, only to free what the system is about to.
    atexit.register(gc.freeze)
    # Keep httpx from importing its optional command line, which loads click, rich and pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def start_django() -> None:
    shorten_start_and_exit()
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.db import connections

    expose_server_packages()
    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.site.settings"
    try:
        django.setup()
    except OSError as error:
        message = (
            f"The data folder cannot be used ({error}). Set REPLAYPROOF_HOME to a folder you can write to."
        )
        raise Refusal("home_unusable", message) from None
    except (ImproperlyConfigured, ValueError) as error:
        raise Refusal("invalid_configuration", str(error)) from None
    # Closing SQLite moves its log into the database file. With the collector frozen, nothing else would.
    atexit.register(connections.close_all)


@contextmanager
def migrated_portal() -> Iterator[None]:
    start_django()
    from django.db import DatabaseError

    from portal.site.migrate import migrate

    try:
        migrate()
        yield
    except DatabaseError as error:
        message = f"The database cannot be used: {error}\nCheck REPLAYPROOF_DATABASE_URL or REPLAYPROOF_HOME."
        raise Refusal("database_unavailable", message) from None

"""Brings the server's packages and its database up, for the commands that need them."""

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
    """First on this process's path, ahead of any `evals` of the user's. Never passed on to a subprocess."""
    package = Path(__file__).parents[1]
    in_wheel = package / "_server"
    root = str(in_wheel if in_wheel.is_dir() else package.parent)
    if sys.path[0] != root:
        sys.path.insert(0, root)


@cache
def shorten_start_and_exit() -> None:
    """Together these save about a third of a short command's time."""
    # Imports, migrations and batches of spans make many objects and few cycles. By default the collector
    # would scan them all over and over.
    gc.set_threshold(50_000)
    # It would also scan everything at exit, only to free what the system is about to.
    atexit.register(gc.freeze)
    # httpx's own command line, which it does without, imports click, rich and pygments.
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
    # Closing SQLite moves its log into the database file. No collection at exit does that.
    atexit.register(connections.close_all)


@contextmanager
def migrated_portal() -> Iterator[None]:
    """Django, on a database that is up to date. A refusal inside becomes the command's failure."""
    start_django()
    from django.db import DatabaseError

    from portal.site.migrate import migrate
    from replayproof.common.refusals import Refusal

    try:
        migrate()
        yield
    except Refusal as refusal:
        raise Refusal(refusal.code, refusal.message) from None
    except DatabaseError as error:
        message = f"The database cannot be used: {error}\nCheck REPLAYPROOF_DATABASE_URL or REPLAYPROOF_HOME."
        raise Refusal("database_unavailable", message) from None

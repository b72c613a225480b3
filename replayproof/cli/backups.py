"""Like the admin commands, these work on the server's database directly."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from replayproof.cli.output import AsJson, report
from replayproof.cli.progress import progress_bar
from replayproof.common.refusals import Refusal
from replayproof.server.bootstrap import start_django

ANOTHER_KEY = (
    "The secret key is not the one that this portal had, so browsers and connected agents "
    "must sign in again. To avoid that, set REPLAYPROOF_SECRET_KEY to the old key."
)


def backup(
    file: Annotated[Path, typer.Argument(help="Where to write it.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write the whole portal to one file. It may be running."""
    with _unmigrated_portal(file), progress_bar("Backing up", not as_json) as progress:
        from portal.site.backup import back_up, is_the_portals_own

        if is_the_portals_own(file):
            raise Refusal("file_unusable", f"The portal needs {file} itself. Name another file to write.")
        if file.exists() and not file.is_file():
            raise Refusal("file_unusable", f"{file} is not a regular file. Name a file to write.")
        if file.exists() and not force:
            raise Refusal("file_exists", f"{file} exists. Choose another name, or replace it with --force.")
        done = back_up(file, progress)
    text = (
        f"Wrote {done['rows']:,} rows to {file} ({done['bytes']:,} bytes). Keep it as you would a password."
    )
    if not done["holds_secret_key"]:
        text += "\nREPLAYPROOF_SECRET_KEY is not in it. Keep that too."
    report(done, text, as_json)


def restore(
    file: Annotated[Path, typer.Argument(help="A file that `replayproof backup` wrote.")],
    as_json: AsJson = False,
) -> None:
    """Fill a new database, SQLite or PostgreSQL, from a backup."""
    with _unmigrated_portal(file), progress_bar("Restoring", not as_json) as progress:
        from portal.core.people.verification import describe_waiting_roles
        from portal.site import backup as site_backup

        done = site_backup.restore(file, progress)
        waiting = describe_waiting_roles()
    lines = [f"Restored {done['rows']:,} rows, as they were at {done['taken_at']}.", *waiting]
    if done["secret_key"] == "different":
        lines.append(ANOTHER_KEY)
    lines.append("Next: stop the portal that it came from, then run `replayproof serve`.")
    report(done, "\n".join(lines), as_json)


@contextmanager
def _unmigrated_portal(file: Path) -> Iterator[None]:
    start_django()
    from django.db import DatabaseError

    from portal.site.logs import describe
    from replayproof.common.refusals import Refusal

    # As with Ctrl-C, so that no partial file stays behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except Refusal as refusal:
        raise Refusal(refusal.code, refusal.message) from None
    except OSError as error:
        message = f"{file} cannot be used: {error.strerror}. Check the path, its permissions and free space."
        raise Refusal("file_unusable", message) from None
    except DatabaseError as error:
        message = (
            f"The database cannot be used: {describe(error)}\n"
            "Check REPLAYPROOF_DATABASE_URL or REPLAYPROOF_HOME, and free space."
        )
        raise Refusal("database_unavailable", message) from None

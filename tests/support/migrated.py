"""A database that the product has migrated, kept from run to run, since a copy is far quicker.

It is made again when a migration changes, or a module that one imports, or when `.pytest_cache` is deleted.
"""

import re
import shutil
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from tests.support.portal import Portal
from tests.support.postgres import Postgres, find_programs

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".pytest_cache" / "migrated"
# The database on each PostgreSQL server that others are copied from.
TEMPLATE = "migrated"


def copy_sqlite(destination):
    with _cached("sqlite", sqlite3.sqlite_version, _migrate_sqlite) as file:
        shutil.copyfile(file, destination)


def new_postgres(scratch):
    with _cached("postgresql", find_programs(), _migrate_postgres) as data:
        return Postgres(scratch, copy_of=data)


def digest_of_migrations(root=ROOT):
    files = {*root.glob("*/migrations/*.py"), *root.glob("portal/*/migrations/*.py")}
    unread = list(files)
    while unread:
        for module in re.findall(r"^\s*(?:from|import) (\w[\w.]*)", unread.pop().read_text(), re.M):
            file = root / f"{module.replace('.', '/')}.py"
            if file.exists() and file not in files:
                files.add(file)
                unread.append(file)
    # These two decide the libraries' migrations.
    files |= {root / "requirements.lock", root / "portal" / "site" / "settings.py"}
    return sha256(repr([(file.name, file.read_bytes()) for file in sorted(files)]).encode()).hexdigest()


@contextmanager
def _cached(name, version, migrate):
    folder = CACHE / name
    path = folder / sha256(f"{version} {digest_of_migrations()}".encode()).hexdigest()[:16]
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not path.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with tempfile.TemporaryDirectory() as scratch:
                # Under another name first, so that an interrupted run leaves no half.
                shutil.move(migrate(Path(scratch)), folder / "unfinished")
            (folder / "unfinished").rename(path)
        yield path


def _migrate(installation):
    # Any admin command migrates first, and this one then finds nothing to change.
    refused = installation.refusal("admin", "sign-in-link", "nobody@example.com", timeout=None)
    assert refused["code"] == "not_found"


def _migrate_sqlite(scratch):
    _migrate(Portal(scratch))
    file = scratch / "home" / "replayproof.sqlite3"
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return file


def _migrate_postgres(scratch):
    server = Postgres(scratch)
    server.start()
    try:
        _migrate(Portal(scratch, server.create_database(TEMPLATE)))
    finally:
        server.stop("fast")
    return server.folder / "data"

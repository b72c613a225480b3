"""A private PostgreSQL server that listens only on a socket in the tests' own folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

ON_POSTGRESQL = os.environ.get("TEST_DATABASE") == "postgresql"


def database_url(scratch, name):
    return f"postgresql://tests@{quote(str(scratch / 'postgres'), safe='')}/{name}"


def find_programs():
    """The folder that holds initdb. Debian keeps it off the path."""
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class Postgres:
    def __init__(self, scratch, copy_of=None):
        """`copy_of` is a stopped server's data folder."""
        self.scratch, self.folder = scratch, scratch / "postgres"
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        self.folder.mkdir()
        if copy_of:
            shutil.copytree(copy_of, self.folder / "data")
        if self.user:
            scratch.chmod(0o711)
            for path in (self.folder, *self.folder.rglob("*")):
                shutil.chown(path, self.user)
        if not copy_of:
            self._run(
                "initdb", "-D", "data", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
            )

    def start(self, fsync="off"):
        options = f"-c listen_addresses= -c fsync={fsync} -k {self.folder}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "start")

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "-D", "data", "-m", mode, "stop")

    def create_database(self, name, template=None):
        self._run("createdb", "-h", self.folder, "-U", "tests", "-T", template or "template1", name)
        return database_url(self.scratch, name)

    def _run(self, program, *arguments):
        command = [find_programs() / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    # The Makefile asks whether there is a PostgreSQL to test on.
    sys.exit(find_programs() is None)

import gc
import os
import shutil
import signal
import subprocess
import sys
from uuid import uuid4

import pytest
from django.conf import settings
from django.core.cache import cache

from portal.core.models import Project
from portal.gateway.config import gateway_from
from portal.runs.models import TallyNote
from tests.support import needs
from tests.support.judge_setup import MODEL
from tests.support.migrated import TEMPLATE, copy_sqlite, new_postgres
from tests.support.portal import Portal
from tests.support.postgres import ON_POSTGRESQL, database_url, find_programs
from tests.support.provider import ScriptedProvider
from tests.support.team import Team

SLOW_FOLDERS = ("tests/browser/", "tests/example/", "tests/processes/")
# Every fixture that runs the product in processes of its own is built on one of these.
SLOW_FIXTURES = {"new_portal", "command", "chromium"}
# Slow, and what they ask of the database is what the tests of pages and operations ask.
SQLITE_ONLY = (
    "tests/browser/",
    "tests/cli/",
    "tests/evals/datasets/test_command.py",
    "tests/evals/experiments/test_tau_bench.py",
    "tests/portal/core/oauth/test_official_client.py",
    "tests/portal/site/mcp/test_examples.py",
    "tests/portal/site/mcp/test_served.py",
    "tests/replays/engine/tools/",
    "tests/replays/engine/trials/",
)


def pytest_configure():
    # A background job ignores Ctrl-C, and so would every command that a test starts and interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The tests start hundreds of processes, and each would compile the product again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # As in the product. By default the collector would scan all of Django, and every test, over and over.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m slow` picks what `make test` leaves out, and `-m database` what runs again on PostgreSQL."""
    for item in items:
        # pytest lists a test's parameters among its fixtures.
        fixtures = set(item.fixturenames) - set(item.callspec.params if hasattr(item, "callspec") else ())
        is_slow = item.nodeid.startswith(SLOW_FOLDERS) or SLOW_FIXTURES & fixtures
        if is_slow and not item.get_closest_marker("quick"):
            item.add_marker("slow")
        if item.nodeid.startswith(SQLITE_ONLY) and "blank" not in fixtures:
            continue
        if item.get_closest_marker("django_db") or {"postgres", "live_server"} & fixtures:
            item.add_marker("database")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    needs.in_quick_pass = not (ON_POSTGRESQL or item.get_closest_marker("slow"))


@pytest.fixture(scope="session")
def postgres():
    if not ON_POSTGRESQL:
        yield None
        return
    needs.need(find_programs(), "PostgreSQL")
    server = new_postgres(settings.SCRATCH)
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres):
    """Each test process has a server or a file of its own, which starts as a migrated copy."""
    test_database = settings.DATABASES["default"]["TEST"]
    if postgres:
        test_database["TEMPLATE"] = TEMPLATE
    else:
        copy_sqlite(test_database["NAME"])


@pytest.fixture(scope="session")
def django_db_keepdb():
    """Or Django would delete that copy and migrate."""
    return True


@pytest.fixture(autouse=True)
def no_earlier_notes(request):
    """Emptying the tables after a test fires triggers, whose notes stay or not by the tables' order."""
    if {"db", "transactional_db"} & set(request.fixturenames):
        request.getfixturevalue("db")
        TallyNote.across_projects.exclude(project__in=Project.objects.all()).delete()


@pytest.fixture
def team(db):
    # A test that commits leaves its wake-ups in the cache, whose table no flush empties.
    cache.clear()
    return Team("support")


@pytest.fixture
def outsiders(db):
    """Another project, whose people and keys must reach nothing of `team`."""
    return Team("other")


@pytest.fixture(scope="session")
def new_portal(postgres, tmp_path_factory):
    """Makes an installation on a database of its own, empty or a copy. Stop it when the test is done."""

    def make(original=None):
        template = original and original.env.get("REPLAYPROOF_DATABASE_URL", "").rpartition("/")[2]
        database = postgres and postgres.create_database(f"portal_{uuid4().hex}", template)
        installation = Portal(tmp_path_factory.mktemp("portal"), database)
        if original:
            shutil.copytree(original.folder / "home", installation.folder / "home")
        if hasattr(original, "key"):
            installation.key = installation.env["REPLAYPROOF_API_KEY"] = original.key
        return installation

    return make


@pytest.fixture(scope="session")
def migrated(postgres, tmp_path_factory):
    """Tables and no rows. Only for copying, which is far quicker than migrating."""
    database = postgres and database_url(postgres.scratch, TEMPLATE)
    installation = Portal(tmp_path_factory.mktemp("migrated"), database)
    # The product makes its own folder and key, as it reads its settings.
    subprocess.run([sys.executable, "-Pc", "import portal.site.settings"], env=installation.env, check=True)
    if not postgres:
        copy_sqlite(installation.folder / "home" / "replayproof.sqlite3")
    return installation


@pytest.fixture(scope="session")
def with_project(new_portal, migrated):
    """Also only for copying."""
    return new_portal(migrated).add_project()


@pytest.fixture
def portal(new_portal, migrated):
    installation = new_portal(migrated)
    yield installation
    installation.stop()


@pytest.fixture
def blank(new_portal):
    """An installation whose database has no tables yet."""
    installation = new_portal()
    yield installation
    installation.stop()


@pytest.fixture(scope="module")
def served(new_portal, with_project):
    """A running portal with a project and a key, which the tests of one file share."""
    installation = new_portal(with_project)
    try:
        yield installation.start()
    finally:
        installation.stop()


@pytest.fixture
def command(tmp_path):
    """For tests whose outcome does not depend on the database: always SQLite, and run once."""
    installation = Portal(tmp_path)
    yield installation
    installation.stop()


@pytest.fixture
def migrated_command(command):
    """The same with its tables made, for a test that needs a database and is not about migrating one."""
    (command.folder / "home").mkdir(mode=0o700)
    copy_sqlite(command.folder / "home" / "replayproof.sqlite3")
    return command


@pytest.fixture
def provider(settings):
    """A scripted model provider on loopback, as this process's judge."""
    with ScriptedProvider() as scripted:
        given = {"REPLAYPROOF_JUDGE_BASE_URL": scripted.url, "REPLAYPROOF_JUDGE_MODEL": MODEL}
        settings.GATEWAY = gateway_from(given)
        yield scripted

"""The triggers that keep the overview exact come back, with a recount, when a migration has dropped them."""

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from portal.runs.models import TallyNote
from portal.runs.tallies.queries import read_run_figures
from portal.runs.tallies.shares import DISLIKED, RUNS
from portal.runs.tallies.triggers import RUN_TABLE, SCORE_TABLES, restore_missing_triggers
from portal.site.migrate import migrate
from tests.portal.runs.test_tallies import PERIODS, check_runs, tally_all
from tests.portal.traces.spans import turn

pytestmark = pytest.mark.django_db(transaction=True)


def tally_triggers():
    sqlite = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
    with connection.cursor() as cursor:
        cursor.execute(sqlite if connection.vendor == "sqlite" else "SELECT tgname FROM pg_trigger")
        return {name for (name,) in cursor.fetchall() if "_tally_" in name}


def drop_trigger(table, event):
    on = "" if connection.vendor == "sqlite" else f" ON {table}"
    with connection.cursor() as cursor:
        cursor.execute(f"DROP TRIGGER {table}_tally_{event}{on}")


def test_every_table_that_a_migration_watches_is_checked_and_an_intact_one_is_not_recounted(team):
    events = "add", "change", "remove"
    assert tally_triggers() == {
        f"{name}_tally_{each}" for name in (RUN_TABLE, *SCORE_TABLES) for each in events
    }
    team.record(*turn(1))
    tally_all()
    restore_missing_triggers()
    assert not TallyNote.across_projects.exists()


def test_a_migration_that_rebuilds_tables_leaves_the_figures_exact(team, settings, caplog):
    team.record(*turn(1, session="a"), *turn(2, session="b"))
    tally_all()
    before = tally_triggers()
    settings.MIGRATION_MODULES = {"site": "tests.portal.runs.rebuild_migration"}
    # Rolled back, so that the other tests keep their schema.
    with connection.constraint_checks_disabled(), transaction.atomic():
        call_command("migrate", verbosity=0, skip_checks=True)
        assert "Restored the missing triggers on evals_result, runs_storedrun." in caplog.text
        assert tally_triggers() == before
        for _ in range(2):
            figures = read_run_figures(team.project, PERIODS[0])
            assert (figures.count(RUNS), figures.count(DISLIKED)) == (2, 1)
            tally_all()
        team.record(*turn(3))
        check_runs(team.project, PERIODS[0])
        transaction.set_rollback(True)


def test_a_start_restores_them_though_no_migration_is_left(team):
    """As after a server was killed between its last migration and the check."""
    before = tally_triggers()
    drop_trigger(RUN_TABLE, "add")
    team.record(*turn(1))
    assert read_run_figures(team.project, PERIODS[0]).count(RUNS) == 0
    migrate()
    assert tally_triggers() == before
    assert read_run_figures(team.project, PERIODS[0]).count(RUNS) == 1

"""The triggers of the overview and the search index come back and catch up when a migration drops them."""

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from portal.runs.models import SearchEntry, TallyNote
from portal.runs.tallies.queries import read_run_figures
from portal.runs.tallies.shares import DISLIKED, RUNS
from portal.runs.tallies.triggers import RUN_TABLE, SCORE_TABLES, restore_missing_triggers
from portal.site.migrate import migrate
from tests.portal.runs.test_search import hits
from tests.portal.runs.test_tallies import PERIODS, check_runs, tally_all
from tests.portal.traces.spans import turn
from tests.support.team import work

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


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL's search index needs no triggers.")
def test_a_rebuilt_table_of_search_entries_gets_its_triggers_back_and_search_catches_up(team, caplog):
    def rows(query):
        with connection.cursor() as cursor:
            return sorted(cursor.execute(query).fetchall())

    triggers = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'runs_searchentry'"
    team.record(*turn(1, "printer"))
    work()
    before = rows(triggers)
    with connection.schema_editor() as editor:
        editor._remake_table(SearchEntry)
    assert not rows(triggers)
    SearchEntry.objects.all().delete()
    team.record(*turn(2, "laptop"))
    work()
    assert hits(team, "laptop") == []
    tally_all()

    call_command("migrate", verbosity=0, skip_checks=True)
    assert "Restored the missing triggers on runs_searchentry. The search index was rebuilt." in caplog.text
    assert rows(triggers) == before
    assert not rows("SELECT rowid FROM runs_search WHERE runs_search MATCH 'printer'")
    assert not TallyNote.across_projects.exists()
    team.record(*turn(3, "laptop"))
    work()
    assert hits(team, "laptop") == [2, 3]

"""Release 0.1.0 wrote the database file beside this one, from the tests' examples. Never remake it."""

import gzip
import json
import zlib
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
from django.apps import apps
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from portal.site import migrate
from portal.site.backup import read_backup_file
from replayproof.common.refusals import Refusal
from tests.portal.site.databases import backed_up_rows, every_row, records, sql, table_names, write_records
from tests.processes.judge_portal import connect
from tests.support.portal import Portal
from tests.support.team import MARK

RELEASED = Path(__file__).with_name("released-0.1.0.sqlite3.gz")
OUR_APPS = [
    app.label for app in apps.get_app_configs() if "site-packages" not in app.path and app.models_module
]
# Later models add rows to the first two, and a migration that changes figures to the last.
GROWING = {"auth_permission", "django_content_type", "runs_tallynote"}
# Columns whose content a migration moves elsewhere, which a test of its own follows.
MOVED = {"revealed"}


def released_portal(folder):
    (folder / "home").mkdir()
    (folder / "home" / "replayproof.sqlite3").write_bytes(gzip.decompress(RELEASED.read_bytes()))
    return Portal(folder)


@pytest.fixture(scope="module")
def old_backup(tmp_path_factory):
    old = released_portal(tmp_path_factory.mktemp("released"))
    with connect(old) as database:
        tables = table_names(database)
        old.json("backup", "old.backup")
        assert table_names(database) == tables, "A backup must not migrate."
    return old.folder / "old.backup"


def assert_nothing_lost(before, after):
    assert sum(map(bool, before.values())) > 40
    for name, stored in before.items():
        rows = [{column: value for column, value in row.items() if column not in MOVED} for row in stored]
        kept = [{column: row[column] for column in rows[0]} if rows else row for row in after[name]]
        assert [row for row in rows if row not in kept] == [], name
        assert len(kept) == len(rows) or name in GROWING | {"account_emailaddress"}, name


def with_json_parsed(tables):
    """PostgreSQL orders an object's keys itself."""

    def parsed(value):
        with suppress(ValueError, TypeError):
            return [json.loads(value)]
        return value

    return {name: [{k: parsed(v) for k, v in row.items()} for row in rows] for name, rows in tables.items()}


@pytest.mark.slow
def test_a_released_database_upgrades_whole(tmp_path):
    old = released_portal(tmp_path)
    with connect(old) as database:
        before = every_row(database)
    assert old.json("admin", "create-project", "support")["created"] is False
    with connect(old) as database:
        assert_nothing_lost(before, every_row(database))
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        assert "core_heartbeat" in table_names(database)


@pytest.mark.slow
def test_an_upgrade_keeps_who_had_looked_and_the_answers_beside_a_dispute(tmp_path):
    old = released_portal(tmp_path)
    ((item, judgment, project),) = sql(
        old,
        "UPDATE annotations_assignment SET revealed = 1 WHERE id = 1",
        "SELECT i.id, j.id, j.project_id FROM annotations_queueitem i "
        "JOIN annotations_judgment j ON j.item_id = i.id WHERE i.status = 'disputed' LIMIT 1",
    )
    revealed = sql(old, "SELECT item_id, user_id, 1 FROM annotations_assignment WHERE revealed")
    columns = "annotations_answer (project_id, judgment_id, metric_name, label)"
    sql(old, f"INSERT INTO {columns} VALUES ({project}, {judgment}, 'tone', 'warm')")
    old.json("admin", "create-project", "support")
    assert revealed and sql(old, "SELECT item_id, user_id, of_scores FROM annotations_sighting") == revealed
    assert sql(old, f"SELECT final FROM annotations_queueitem WHERE id = {item}") == [('{"tone": "warm"}',)]


def test_a_restore_is_all_or_nothing_and_opens_a_released_backup(old_backup, blank, tmp_path):
    given = records(old_backup)
    projects = next(n for n, each in enumerate(given) if "table" in each and each["table"] == "core_project")
    given[projects + 1][0][0] += 1
    # Only the last check, with every row loaded, finds that they all lack their project.
    assert blank.refusal("restore", write_records(tmp_path / "orphans", given))["code"] == "backup_damaged"
    with connect(blank) as database:
        assert table_names(database) == []

    done = blank.json("restore", old_backup, REPLAYPROOF_SECRET_KEY="another")
    assert (done["later_migrations"] > 0, done["secret_key"]) == (True, "different")
    assert blank.refusal("restore", old_backup)["code"] == "database_not_empty"
    blank.json("backup", tmp_path / "new")
    before, after = (with_json_parsed(backed_up_rows(file)) for file in (old_backup, tmp_path / "new"))
    assert_nothing_lost(before, after)
    assert MARK in str(after["runs_searchentry"])


def test_a_newer_schema_is_refused(old_backup, command, tmp_path):
    given = records(old_backup)
    given[0]["migrations"].append(["runs", "9999_from_the_future"])
    assert command.refusal("restore", write_records(tmp_path / "newer", given))["code"] == "backup_too_new"


def test_a_backup_overwrites_nothing_and_needs_a_portal(old_backup, command):
    assert command.refusal("backup", old_backup)["code"] == "file_exists"
    assert command.refusal("backup", "file")["code"] == "database_empty"
    assert command.refusal("restore", "file")["code"] == "file_unusable"


@pytest.mark.slow
def test_not_even_force_puts_a_backup_in_the_place_of_the_database(tmp_path):
    old = released_portal(tmp_path)
    assert old.refusal("backup", "--force", "home/../home/replayproof.sqlite3")["code"] == "file_unusable"
    with connect(old) as database:
        assert "runs_storedrun" in table_names(database)


@pytest.mark.django_db
@pytest.mark.parametrize("app", OUR_APPS)
def test_a_database_that_a_newer_release_migrated_is_refused(app, monkeypatch):
    # Its lock ends by closing the connection, which this test's transaction needs.
    monkeypatch.setattr(migrate, "_migration_lock", nullcontext)
    MigrationRecorder(connection).record_applied(app, "9999_from_the_future")
    with pytest.raises(Refusal) as refused:
        migrate.migrate()
    assert refused.value.code == "format_unsupported"


def refusal_of(path, content=None):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(Refusal) as refused, read_backup_file(path):
        pass
    return refused.value.code


def test_a_cut_or_changed_file_is_refused_before_any_row_is_read(old_backup, tmp_path):
    whole, file = old_backup.read_bytes(), tmp_path / "file"
    for at in (*range(2000, len(whole), 997), *range(len(whole) - 8, len(whole))):
        assert refusal_of(file, whole[:at]) == "backup_damaged"
        changed = whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]
        # A changed byte can point at another copy of the same text, and then nothing is damaged.
        with suppress(OSError, EOFError, zlib.error):
            if gzip.decompress(changed) == gzip.decompress(whole):
                continue
        assert refusal_of(file, changed) == "backup_damaged"


def test_other_files_and_later_formats_are_told_apart(tmp_path):
    for content in (b"", b"SQLite format 3\0", RELEASED.read_bytes()):
        assert refusal_of(tmp_path / "file", content) == "not_a_backup"
    later = write_records(tmp_path / "file", [{"format": "replayproof-backup", "version": 2}])
    assert refusal_of(later) == "backup_too_new"

"""A full portal through a backup. On PostgreSQL it goes to SQLite and back."""

import math
import sqlite3
import stat
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.db import connection, connections
from django.db.models import JSONField, Value

from evals.models import Budget
from portal.core.models import AuditEntry, Project
from portal.runs.models import StoredFragment, StoredRun
from portal.site.backup import back_up
from tests.portal.core.people.test_sign_in import code
from tests.portal.site.databases import backed_up_rows, every_row, last_ids, records
from tests.portal.site.form_posts import post_form, sign_in
from tests.portal.traces.spans import run_id, turn
from tests.processes.judge_portal import connect
from tests.support.portal import DIRECT, PASSWORD, eventually
from tests.support.postgres import ON_POSTGRESQL
from tests.support.requests import MARK, exact, examples

pytestmark = pytest.mark.django_db(transaction=True)


def unwatched(done, total):
    pass


def this_database():
    """Without the conversions that Django sets up on a connection to SQLite."""
    if ON_POSTGRESQL:
        return nullcontext(connection.connection)
    return closing(sqlite3.connect(connection.settings_dict["NAME"]))


def add_awkward_values(team):
    text = 'Tab\t, line\n, back\\slash, \\N, "quote", 💥 and \u2028'
    at = datetime(2026, 3, 4, 5, 6, 7, 1, tzinfo=UTC)
    for before, after in ((Value(None, JSONField()), None), ("null", {"n": 2**70, "x": 0.1 + 0.2, text: []})):
        AuditEntry(project=team.project, at=at, summary=text, before=before, after=after).save()
    Budget(project=team.project, daily_count_limit=1, spend_limit_usd=Decimal("99999.000000000001")).save()
    runs = StoredRun.of(team.project)
    runs.filter(run_id=run_id(1001)).update(duration_ms=math.pi, span_keys=bytes(range(252)), name="")
    # Its id must not be handed out again.
    Project.objects.create(slug="gone").delete()


def test_every_row_survives_and_the_portal_works_on(team, blank, command, tmp_path, settings):
    examples(team)
    add_awkward_values(team)
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]
    reviewer, second_factor = team.people["reviewer"], generate_totp_secret()
    reviewer.set_password(PASSWORD)
    reviewer.save()
    TOTP.activate(reviewer, second_factor)
    blank.key, session = team.new_key().key, team.browser().cookies["sessionid"].value
    queued = team.do("create_backfill", evaluator=exact(f"{MARK}1"))
    with this_database() as original:
        before, ids = every_row(original), last_ids(original)
    ours = [name for name in before if name.startswith(("core_", "runs_", "evals_", "annot", "replays_"))]
    assert sum(bool(before[name]) for name in ours) > 0.75 * len(ours)

    file = tmp_path / "portal.backup"
    written = back_up(file, unwatched)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert written["rows"] == sum(map(len, before.values()))
    if ON_POSTGRESQL:
        command.json("restore", file)
        command.json("backup", file, "--force")
    assert blank.json("restore", file)["secret_key"] == "restored"
    with connect(blank) as restored:
        assert every_row(restored) == before
        assert last_ids(restored) == ids

    blank.start()
    (found,) = blank.get("/runs", q=MARK, session_id=f"{MARK}/1")["runs"]
    with httpx.Client(base_url=blank.url, cookies={"sessionid": session}, **DIRECT) as signed_in:
        assert f"Is {MARK} in?" in signed_in.get(found["proof_url"]).text
    with httpx.Client(base_url=blank.url, **DIRECT) as browser:
        asked = sign_in(browser, reviewer.email).headers["Location"]
        assert (asked, browser.get("/p/support/").status_code) == ("/accounts/2fa/authenticate/", 302)
        post_form(browser, asked, code=code(second_factor))
        assert browser.get("/p/support/").status_code == 200
    eventually(lambda: blank.get(f"/evaluation/backfills/{queued.backfill_id}")["status"] == "done")
    assert "ERROR" not in blank.log


def test_writers_go_on_during_a_backup_and_none_of_their_rows_is_in_it(team, tmp_path):
    def record(number):
        team.record(*turn(number))
        connections.close_all()

    def write_meanwhile(done, total):
        if done % 10 == 0:
            other_thread.submit(record, 2 + done).result()

    team.record(*turn(1))
    with ThreadPoolExecutor(1) as other_thread:
        back_up(tmp_path / "file", write_meanwhile)
    rows = backed_up_rows(tmp_path / "file")
    assert (len(rows["runs_storedrun"]), len(rows["runs_storedfragment"])) == (1, 1)
    assert StoredRun.of(team.project).count() > 5


def test_a_table_is_never_held_whole(team, tmp_path):
    def trace_that_table(done, total):
        if not tracemalloc.is_tracing():
            tracemalloc.start()

    team.record(*turn(1))
    run, megabytes = StoredRun.of(team.project).get(), 30
    StoredFragment.objects.bulk_create(
        (StoredFragment(run=run, revision=2 + n, data=bytes(10_000)) for n in range(megabytes * 100)), 100
    )
    try:
        back_up(tmp_path / "file", trace_that_table)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < megabytes * 10**6 / 3


def test_an_interrupted_backup_leaves_the_earlier_file_and_nothing_else(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    (file := tmp_path / "file").write_text("Last night's.")
    with pytest.raises(KeyboardInterrupt):
        back_up(file, interrupt)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["Last night's."]


def test_a_secret_key_from_the_environment_stays_out(tmp_path, monkeypatch, settings):
    monkeypatch.setenv("REPLAYPROOF_SECRET_KEY", settings.SECRET_KEY)
    assert back_up(tmp_path / "file", unwatched)["holds_secret_key"] is False
    assert settings.SECRET_KEY not in str(records(tmp_path / "file"))

"""Fills a Portal's database with many runs, quickly.

A seed of runs is sent, indexed and stored for real. Its rows are then copied in SQL under new ids, sessions
and times. The spans of a copy are those of the seed. Runs are a second apart, so 250,000 take three days.
"""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tests.support.portal import Portal, eventually

LOAD = Path(__file__).with_name("otlp_load.py")
SEED_RUNS = 2500


def fill(portal: Portal, runs: int) -> None:
    """For a started portal that has no runs yet. `runs` is rounded up to a multiple of the seed."""
    send_seed(portal, room_for=runs)
    multiply(portal, runs)


def send_seed(portal: Portal, room_for: int) -> None:
    """Far enough in the past for that many runs to end before now."""
    target = ["--url", f"{portal.url}/v1/traces", "--header", f"X-API-Key: {portal.key}"]
    size = ["--traces", str(SEED_RUNS), "--end", str(int(time.time()) - room_for)]
    subprocess.run([sys.executable, LOAD, *target, *size], check=True, stdout=subprocess.DEVNULL)
    eventually(lambda: not portal.get("/runs", q="password", limit=1)["unindexed_runs"], seconds=900)


def multiply(portal: Portal, runs: int) -> None:
    """Copies the seed, with any results that it has, until there are that many runs. Can be called again."""
    inside(portal, "benchmarks.many_runs", str(runs))


def inside(portal: Portal, module: str, *arguments: str) -> str:
    """Runs a module with the portal's settings and database, and returns what it printed."""
    env = portal.env | {"DJANGO_SETTINGS_MODULE": "portal.site.settings"}
    command = [sys.executable, "-m", module, *arguments]
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def _copy_seed(runs: int) -> None:
    from django.db import connection, transaction
    from django.db.models import Max

    from evals.models import Result
    from portal.runs.models import SearchEntry, StoredFragment, StoredRun, TallyNote
    from portal.runs.tallies.tasks import tally_oldest

    sqlite, stored = connection.vendor == "sqlite", StoredRun.across_projects
    seed = list(stored.order_by("pk").values_list("pk", flat=True)[:SEED_RUNS])

    def insert(cursor: Any, model: Any, run_column: str, **changed: str) -> None:
        """`old` is the row that is copied, and `run` is its run."""
        columns = [
            each.column for each in model._meta.concrete_fields if each.column != "id" or "id" in changed
        ]
        values = [changed.get(column, f'old."{column}"') for column in columns]
        names = ", ".join(map(connection.ops.quote_name, columns))
        cursor.execute(
            f"INSERT INTO {model._meta.db_table} ({names}) SELECT {', '.join(values)} "
            f"FROM {model._meta.db_table} old "
            f"JOIN {StoredRun._meta.db_table} run ON run.id = old.{run_column} "
            f"WHERE old.{run_column} BETWEEN {seed[0]} AND {seed[-1]} ORDER BY run.occurred_at"
        )

    def later(seconds: int) -> str:
        if sqlite:
            # datetime() drops the fraction of a second.
            return f"datetime(old.occurred_at, '+{seconds} seconds') || substr(old.occurred_at, 20)"
        return f"old.occurred_at + interval '{seconds} seconds'"

    with connection.cursor() as cursor:
        cursor.execute("PRAGMA cache_size=-200000" if sqlite else "SET gin_pending_list_limit='64MB'")
        newest = stored.filter(run_id__startswith="0000", session_id__contains="-copy").aggregate(
            id=Max("run_id")
        )
        for copy in range(int((newest["id"] or "0")[:8], 16) + 1, -(-runs // SEED_RUNS)):
            with transaction.atomic():
                pk = f"run.id + {stored.aggregate(last=Max('pk'))['last'] + 1 - seed[0]}"
                run_id, suffix = f"'{copy:08x}' || substr(run.run_id, 9)", f"'-copy{copy}'"
                when = later(copy * SEED_RUNS)
                insert(
                    cursor,
                    StoredRun,
                    "id",
                    id=pk,
                    run_id=run_id,
                    occurred_at=when,
                    settled_batch="CAST(NULL AS bigint)",
                    session_id=f"old.session_id || {suffix}",
                    conversation_id=f"old.conversation_id || {suffix}",
                    thread_family=f"old.thread_family / 2 + {copy}",
                )
                insert(cursor, StoredFragment, "run_id", run_id=pk)
                terms = f"replace(old.terms, run.run_id, {run_id}) || ' copy{copy}'"
                insert(cursor, SearchEntry, "run_id", run_id=pk, terms=terms)
                seen = f"replace(CAST(old.run_revisions AS text), run.run_id, {run_id})"
                insert(
                    cursor,
                    Result,
                    "run_id",
                    run_id=pk,
                    occurred_at=when,
                    subject_ref=f"CASE old.subject_ref WHEN run.run_id THEN {run_id} "
                    f"ELSE old.subject_ref || {suffix} END",
                    run_revisions=seen if sqlite else f"CAST({seen} AS jsonb)",
                )
                if not sqlite:
                    table = StoredRun._meta.db_table
                    cursor.execute(
                        f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"
                    )
        # As the workers would have, long before so many runs had arrived.
        while TallyNote.across_projects.exists():
            tally_oldest()
        if not sqlite:
            # And as autovacuum would have.
            cursor.execute("VACUUM ANALYZE")


if __name__ == "__main__":
    import django

    django.setup()
    _copy_seed(int(sys.argv[1]))

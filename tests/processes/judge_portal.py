"""A real portal with a scripted judge, over HTTP and through its database."""

import sqlite3
from contextlib import closing, contextmanager

import httpx
import psycopg

from tests.portal.traces.spans import request, turn
from tests.support.judge_setup import MODEL
from tests.support.portal import ALL_SCOPES, DIRECT

JUDGE_KEY = "sk-quince-0123456789"
# Keeps SQLite busy inside the statement for minutes.
_SPIN = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e9) SELECT i FROM n"


def start_judging(portal, provider):
    portal.env |= {
        "REPLAYPROOF_JUDGE_BASE_URL": provider.url,
        "REPLAYPROOF_JUDGE_MODEL": MODEL,
        "REPLAYPROOF_JUDGE_API_KEY": JUDGE_KEY,
        "REPLAYPROOF_SAMPLER_SLOT_SECONDS": "1",
        "REPLAYPROOF_QUIET_SECONDS": "1",
    }
    portal.add_project(scopes=f"{ALL_SCOPES},limits:write").start()
    portal.http = httpx.Client(headers={"X-API-Key": portal.key}, **DIRECT)
    write(portal, "PUT", "content-policy", {"judge_transfer": {"allow": ["messages"]}})
    write(portal, "PUT", "budget", {"daily_count_limit": 100})


def previewed(portal, method, route, body):
    """A function that confirms."""
    url = f"{portal.url}/api/v1/evaluation/{route}"
    answer = portal.http.request(method, url, json=body)
    assert answer.status_code == 200, answer.text
    token = answer.json()["structuredContent"]["preview"]["confirm_token"]
    return lambda: portal.http.request(method, url, json=body, params={"confirm_token": token})


def write(portal, method, route, body):
    answer = previewed(portal, method, route, body)()
    assert answer.status_code == 200, answer.text
    return answer.json()["structuredContent"]["receipt"]


def record(portal, *traces):
    body = request(*(span for trace in traces for span in turn(trace))).SerializeToString()
    headers = {"Content-Type": "application/x-protobuf"}
    portal.http.post(f"{portal.url}/v1/traces", content=body, headers=headers).raise_for_status()


def connect(portal, patience=60):
    if url := portal.env.get("REPLAYPROOF_DATABASE_URL"):
        return closing(psycopg.connect(url, autocommit=True))
    path = portal.folder / "home" / "replayproof.sqlite3"
    return closing(sqlite3.connect(path, timeout=patience, isolation_level=None))


@contextmanager
def stalling(portal, event):
    """A trigger stops whoever causes the event, before it commits. Gives a check that someone is stopped."""
    table = event.split()[-1]
    with connect(portal) as database:
        if isinstance(database, sqlite3.Connection):
            body = f"BEGIN SELECT count(*) FROM ({_SPIN}); END"
            database.execute(f"CREATE TRIGGER stall BEFORE {event} {body}")
            yield lambda: _is_locked(portal)
            database.execute("DROP TRIGGER stall")
            return
        database.execute("SELECT pg_advisory_lock(7)")
        database.execute(
            "CREATE OR REPLACE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END'"
        )
        database.execute(f"CREATE TRIGGER stall BEFORE {event} FOR EACH ROW EXECUTE FUNCTION stall()")
        waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted"
        yield lambda: database.execute(waiting).fetchone()
        database.execute("SELECT pg_advisory_unlock(7)")
        database.execute(f"DROP TRIGGER stall ON {table}")


def _is_locked(portal):
    with connect(portal, patience=1) as database:
        try:
            database.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
        return False

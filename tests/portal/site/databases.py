"""Reads a portal's database with its driver alone, so that no fault of the backup's code can hide itself."""

import gzip
import json
import sqlite3
from contextlib import closing

import psycopg

from tests.processes.judge_portal import connect

NOT_DATA = ("django_q_", "django_migrations", "cache", "core_heartbeat", "sqlite_")
_SEARCH_INDEX = {"runs_search", *(f"runs_search_{part}" for part in ("data", "idx", "config", "docsize"))}


def table_names(database):
    if isinstance(database, sqlite3.Connection):
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    return [name for (name,) in database.execute(query).fetchall()]


def every_row(database):
    """Each value as its repr, in which 1, 1.0 and True differ."""
    tables = {}
    for name in table_names(database):
        if not name.startswith(NOT_DATA) and name not in _SEARCH_INDEX:
            # As text on PostgreSQL, whose driver gives None for both kinds of null.
            shown = "to_jsonb(t)::text, t::text" if isinstance(database, psycopg.Connection) else "*"
            cursor = database.execute(f'SELECT {shown} FROM "{name}" t')
            columns = [each[0] for each in cursor.description]
            rows = [dict(zip(columns, map(repr, row), strict=True)) for row in cursor.fetchall()]
            tables[name] = sorted(rows, key=lambda row: sorted(row.items()))
    return tables


def last_ids(database):
    if isinstance(database, sqlite3.Connection):
        query = "SELECT name, seq FROM sqlite_sequence WHERE seq > 0"
    else:
        query = "SELECT sequencename, last_value FROM pg_sequences WHERE last_value > 0"
    return {name: last for name, last in database.execute(query).fetchall() if not name.startswith(NOT_DATA)}


def sql(portal, *statements):
    """The last statement's rows."""
    with connect(portal) as database:
        for statement in statements:
            cursor = database.execute(statement)
        return cursor.fetchall() if cursor.description else None


def records(path):
    with closing(gzip.open(path)) as lines:
        return [json.loads(line) for line in lines]


def write_records(path, given):
    lines = "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in given)
    path.write_bytes(gzip.compress(lines.encode()))
    return path


def backed_up_rows(path):
    tables = {}
    for record in records(path)[1:-1]:
        if isinstance(record, dict):
            columns, rows = record["columns"], tables.setdefault(record["table"], [])
        else:
            rows += [dict(zip(columns, row, strict=True)) for row in record]
    return tables

from datetime import UTC, datetime

import pytest
from django.db import DataError, IntegrityError, transaction

from portal.core.bulk import insert_rows
from portal.runs.models import StoredRun
from tests.portal.traces.spans import turn
from tests.support.postgres import ON_POSTGRESQL

ODD = {
    "name": 'NULL, {"a"} \\ %s é 🙂',
    "input": "",
    "output": None,
    "span_keys": bytes(range(256)),
    "thread_family": -(2**63),
    "duration_ms": 0.1 + 0.2,
    "attributes": {"none": None, "list": [1, "two"]},
    "occurred_at": datetime(2026, 1, 2, 3, 4, 5, 6, UTC),
}


@pytest.fixture
def row(team):
    team.record(*turn(1, "Hi", "Hello"))
    stored = StoredRun.of(team.project).values().get()
    return {name: value for name, value in stored.items() if name not in ("id", "revision")}


def test_values_come_back_as_given_in_order_with_defaults(team, row):
    rows = [row | ODD | {"run_id": "b"}, row | {"run_id": "a", "thread_family": 1}]
    insert_rows(StoredRun, rows)
    found = list(StoredRun.of(team.project).order_by("pk").values(*row, "revision"))[1:]
    assert found == [each | {"revision": 1} for each in rows]


def test_a_conflict_fails_unless_it_may_be_skipped(team, row):
    rows = [row | {"input": "changed"}, row | {"run_id": "new"}]
    with pytest.raises(IntegrityError), transaction.atomic():
        insert_rows(StoredRun, rows)
    insert_rows(StoredRun, rows, skip_conflicts=True)
    assert [each.input for each in StoredRun.of(team.project)] == ["Hi", "Hi"]


def test_nothing_is_dropped_or_cut_silently(row):
    with pytest.raises(TypeError, match="no column project"):
        insert_rows(StoredRun, [row | {"project": 1}])
    if ON_POSTGRESQL:
        with pytest.raises(DataError), transaction.atomic():
            insert_rows(StoredRun, [row | {"run_id": "x" * 201}])

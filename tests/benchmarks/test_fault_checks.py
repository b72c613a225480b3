"""The fault script's checks pass on a true story, and each fails on the harm that it is there for."""

from decimal import Decimal

import pytest

from benchmarks.faults.checks import check_all, report
from benchmarks.faults.records import Records
from benchmarks.faults.stored import Attempt, Ledger, Stored

ANSWERED, LOST, FREE = ("judge", "a"), ("judge", "b"), ("rule", "a")
SPANS = [("a", "1"), ("a", "2"), ("b", "1")]
HOLD = Decimal("0.03")


def true_story():
    records = Records(
        spans=list(SPANS),
        labels=[("a", "label 1")],
        backfills=["first"],
        sampled={ANSWERED, LOST},
        backfilled={FREE},
        calls=[ANSWERED, LOST],
        answers=[("POST /v1/traces", 200, False), ("POST /v1/traces", 503, True), ("GET /", 0, False)],
    )
    stored = Stored(
        spans=list(SPANS),
        span_counts={"a": 2, "b": 1},
        labels=[("a", "label 1")],
        results=[ANSWERED, FREE],
        attempts=[
            Attempt(ANSWERED, "released", HOLD),
            Attempt(ANSWERED, "answered", HOLD),
            Attempt(LOST, "lost", HOLD),
        ],
        ledger=Ledger(1, 1, Decimal("0.001"), HOLD),
        allowance_used=2,
        backfills={"first": (1, 1)},
        open_work={},
    )
    return records, stored


def misbook(**wrong):
    return lambda records, stored: setattr(stored, "ledger", stored.ledger._replace(**wrong))


HARMS = {
    "a lost span": ("spans", lambda records, stored: stored.spans.pop()),
    "a doubled span": ("spans", lambda records, stored: stored.spans.append(SPANS[0])),
    "a miscounted run": ("spans", lambda records, stored: stored.span_counts.update(a=3)),
    "a lost label": ("labels", lambda records, stored: stored.labels.clear()),
    "a doubled label": ("labels", lambda records, stored: stored.labels.append(("a", "label 1"))),
    "a doubled result": ("second result", lambda records, stored: stored.results.append(FREE)),
    "a doubled call": ("second paid call", lambda records, stored: records.calls.append(LOST)),
    "an unbooked call": ("ledgers", lambda records, stored: records.calls.append(("judge", "c"))),
    "a charge with no call": ("ledgers", lambda records, stored: records.calls.remove(ANSWERED)),
    "a wrong count": ("ledgers", misbook(charged=2)),
    "a wrong amount": ("ledgers", misbook(held_usd=Decimal(0))),
    "a doubled allowance": ("ledgers", lambda records, stored: setattr(stored, "allowance_used", 3)),
    "a miscounted backfill": ("ledgers", lambda records, stored: stored.backfills.update(first=(1, 2))),
    "a doubled backfill": ("ledgers", lambda records, stored: stored.backfills.update(second=(1, 1))),
    "a stuck job": ("finished", lambda records, stored: stored.open_work.update(jobs=1)),
    "a run never scored": ("finished", lambda records, stored: stored.results.remove(FREE)),
    "a 500": ("no error", lambda records, stored: records.answers.append(("GET /", 500, True))),
    "no Retry-After": ("no error", lambda records, stored: records.answers.append(("GET /", 503, False))),
}


def test_a_true_story_passes():
    assert report(check_all(*true_story()))


@pytest.mark.parametrize("harm", HARMS)
def test_each_harm_fails_its_own_check(harm):
    (words, do_harm), story = HARMS[harm], true_story()
    do_harm(*story)
    checks = check_all(*story)
    [failed] = [check.name for check in checks if not check.passed]
    assert (words in failed, report(checks)) == (True, False)


def test_a_check_that_examined_nothing_has_not_passed():
    records, stored = true_story()
    records.labels, stored.labels = [], []
    assert not report(check_all(records, stored))

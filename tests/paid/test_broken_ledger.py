import pytest

from evals.paid import calling
from evals.tasks.attempts import expire_attempts
from tests.paid.steps import ask, counts, failing, listed, scored
from tests.support.team import refusal

UNAVAILABLE = (503, "spend_accounting_unavailable")


@pytest.mark.parametrize(
    "words", [["evals_paidday"], ["evals_budget"], ["evals_modelprice"], ["UPDATE", "evals_paidday"]]
)
def test_a_ledger_that_fails_admits_nothing(ready, provider, words):
    with failing(*words):
        assert refusal(ask(ready)) == UNAVAILABLE
    assert (provider.requests, listed(ready, "attempts"), counts(ready)) == ([], [], (0, 0))
    scored(ready)


def test_a_call_that_cannot_be_recorded_is_not_sent(clock, ready, provider):
    with failing('UPDATE "evals_paidattempt"'):
        assert refusal(ask(ready)) == UNAVAILABLE
    clock.advance(seconds=30)
    expire_attempts()
    assert (provider.requests, counts(ready)) == ([], (0, 0))


@pytest.mark.django_db(transaction=True)
def test_a_paid_reply_outlasts_a_short_fault_and_keeps_its_hold_in_a_long_one(ready, provider, monkeypatch):
    monkeypatch.setattr(calling, "STORING_PAUSES", (0, 0))
    with failing("INSERT", '"evals_result"', times=2):
        scored(ready, 1)
    assert (len(provider.requests), counts(ready)) == (1, (1, 0))
    with failing("INSERT", '"evals_result"'):
        assert refusal(ask(ready, 2)) == UNAVAILABLE
    assert (len(provider.requests), counts(ready)) == (2, (1, 1))

import pytest

from evals.budgets import calls
from evals.budgets.tasks import expire_in_every_project
from evals.results.operations import EvaluateSubject
from portal.core.registry.invoke import confirm, preview
from replayproof.common.refusals import Refusal
from tests.evals.budgets.helpers import EVALUATE, ask, counts, failing, listed, scored
from tests.support.judge_setup import evaluation
from tests.support.team import refusal

UNAVAILABLE = (503, "spend_accounting_unavailable")


@pytest.mark.parametrize(
    "words", [["evals_paidday"], ["evals_budget"], ["evals_modelprice"], ["UPDATE", "evals_paidday"]]
)
def test_a_ledger_that_fails_admits_nothing(ready, provider, words):
    token = ready.api.preview(EVALUATE, evaluation())["confirm_token"]
    with failing(*words):
        assert refusal(ready.api.send(EVALUATE, evaluation(), token=token)) == UNAVAILABLE
    assert (provider.requests, listed(ready, "attempts"), counts(ready)) == ([], [], (0, 0))
    scored(ready)


def test_a_preview_that_cannot_read_the_price_gives_no_token(ready):
    with failing("evals_modelprice"):
        assert refusal(ready.api.send(EVALUATE, evaluation())) == UNAVAILABLE


@pytest.mark.django_db(transaction=True)
def test_a_preview_made_while_rivals_write_is_refused_for_the_count_and_not_for_state(ready):
    ready.do("set_evaluation_budget", daily_count_limit=1)
    scored(ready, 1)
    # On SQLite a transaction begins by waiting for the other writers, and on a busy machine it gives up.
    with failing("BEGIN"):
        token = preview(EvaluateSubject(), ready.operator, evaluation(2)).confirm_token
    with pytest.raises(Refusal) as refused:
        confirm(EvaluateSubject(), ready.operator, evaluation(2), token)
    assert refused.value.code == "paid_count_exhausted"


def test_a_call_that_cannot_be_recorded_is_not_sent(clock, ready, provider):
    with failing('UPDATE "evals_paidattempt"'):
        assert refusal(ask(ready)) == UNAVAILABLE
    clock.advance(seconds=30)
    expire_in_every_project()
    assert (provider.requests, counts(ready)) == ([], (0, 0))


@pytest.mark.django_db(transaction=True)
def test_a_paid_reply_outlasts_a_short_fault_and_keeps_its_hold_in_a_long_one(ready, provider, monkeypatch):
    monkeypatch.setattr(calls, "STORING_RETRY_SECONDS", (0, 0))
    with failing("INSERT", '"evals_result"', times=2):
        scored(ready, 1)
    assert (len(provider.requests), counts(ready)) == (1, (1, 0))
    with failing("INSERT", '"evals_result"'):
        assert refusal(ask(ready, 2)) == UNAVAILABLE
    assert (len(provider.requests), counts(ready)) == (2, (1, 1))

import pytest
from django.db import connection

from evals.budgets import calls
from evals.results import operations
from tests.evals.budgets.helpers import (
    EVALUATE,
    allow,
    ask,
    backfill,
    counts,
    hold,
    outcome,
    progress,
    scored,
)
from tests.support.judge_setup import evaluation
from tests.support.provider import first_level, http_error
from tests.support.rivals import at_once
from tests.support.team import refusal


def test_a_stored_verdict_needs_no_call_count_or_permission(ready, provider):
    first = scored(ready)
    allow(ready)
    ready.do("set_evaluation_budget", daily_count_limit=0, spend_limit_usd=0)
    assert scored(ready) == {"result": first["result"], "reused": True}
    assert (len(provider.requests), counts(ready)) == (1, (1, 0))


def test_one_token_makes_at_most_one_call(ready, provider):
    provider.answer = http_error(500)
    token = ready.api.preview(EVALUATE, evaluation())["confirm_token"]
    codes = [refusal(ready.api.send(EVALUATE, evaluation(), token=token))[1] for _ in range(2)]
    assert (codes, len(provider.requests)) == (["judge_unavailable", "attempt_consumed"], 1)


def test_usage_does_not_spoil_a_token_and_a_repeat_gives_the_same_receipt(ready, provider):
    token = ready.api.preview(EVALUATE, evaluation())["confirm_token"]
    scored(ready, 2)
    first, second = (ready.api.send(EVALUATE, evaluation(), token=token) for _ in range(2))
    assert (first.status_code, first.json(), len(provider.requests)) == (200, second.json(), 2)


def test_an_explicit_request_overtakes_a_background_delay(clock, ready, provider):
    provider.answer = http_error(429, retry_after=600)
    started = backfill(ready, 1)
    assert progress(ready, started)["status"] == "running"
    provider.answer = first_level
    assert scored(ready)["reused"] is False
    clock.advance(hours=1)
    assert (outcome(progress(ready, started)), len(provider.requests)) == (("done", 1, 0, 0), 2)


def test_an_explicit_request_never_takes_a_live_attempt(clock, ready, provider, monkeypatch):
    monkeypatch.setattr(operations, "WAIT_FOR_RIVAL_SECONDS", 0)
    hold(ready)
    assert refusal(ask(ready)) == (409, "evaluation_in_progress")
    assert provider.requests == []
    clock.advance(seconds=30)
    scored(ready)
    assert counts(ready) == (1, 0)


@pytest.mark.django_db(transaction=True)
def test_rivals_for_one_subject_share_one_call(ready, provider, monkeypatch):
    monkeypatch.setattr(operations, "WAIT_FOR_RIVAL_SECONDS", 60)
    previews = [(api := ready.api_with(), api.preview(EVALUATE, evaluation())) for _ in range(6)]
    got = at_once(lambda each: each[0].send(EVALUATE, evaluation(), token=each[1]["confirm_token"]), previews)
    reused = sorted(each.json()["structuredContent"]["receipt"]["reused"] for each in got)
    assert (reused, len(provider.requests)) == ([False] + [True] * 5, 1)


@pytest.mark.django_db(transaction=True)
def test_no_transaction_is_open_during_a_call(ready, monkeypatch):
    send, committed = calls.send, []

    def watched(*arguments):
        committed.append(connection.get_autocommit() and not connection.in_atomic_block)
        return send(*arguments)

    monkeypatch.setattr(calls, "send", watched)
    scored(ready, 1)
    progress(ready, backfill(ready, 2))
    assert committed == [True, True]

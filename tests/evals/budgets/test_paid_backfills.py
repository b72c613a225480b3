import pytest

from evals.budgets import calls as budget_calls
from portal.gateway.replies import ModelFailure
from tests.evals.budgets.helpers import backfill, counts, listed, outcome, progress, scored
from tests.support.provider import hang_up, http_error, refusal


def test_a_backfill_reuses_verdicts_and_stops_at_the_count(ready, provider):
    ready.do("set_evaluation_budget", daily_count_limit=2)
    scored(ready, 2)
    view = progress(ready, backfill(ready))
    assert (outcome(view), view["reused"], len(provider.requests)) == (("done", 2, 0, 1), 1, 2)
    assert view["refusal"].startswith("paid_count_exhausted")


@pytest.mark.parametrize(("answer", "calls"), [(http_error(503), 3), (hang_up(), 1), (refusal(), 1)])
def test_only_a_passing_failure_is_tried_again(clock, ready, provider, answer, calls):
    provider.answer = answer
    started = backfill(ready, 1)
    for _ in range(5):
        view = progress(ready, started)
        clock.advance(hours=1)
    assert (outcome(view), len(provider.requests)) == (("done", 0, 1, 0), calls)
    assert listed(ready, "results") == []


@pytest.mark.parametrize(("retry_after", "delays"), [(None, (5, 15)), (100, (100, 100))])
def test_retries_back_off(clock, ready, provider, retry_after, delays):
    provider.answer = http_error(429, retry_after)
    started = backfill(ready, 1)
    progress(ready, started)
    for made, delay in enumerate(delays, 1):
        for seconds, calls in ((delay - 1, made), (1, made + 1)):
            clock.advance(seconds=seconds)
            progress(ready, started)
            assert len(provider.requests) == calls


def test_attempts_that_never_leave_are_bounded_too(clock, ready, monkeypatch):
    monkeypatch.setattr(
        budget_calls, "send", lambda *_: ModelFailure("judge_unreachable", "Down.", "no", True)
    )
    started = backfill(ready, 1)
    for _ in range(10):
        view = progress(ready, started)
        clock.advance(minutes=15)
    assert (view["status"], len(listed(ready, "attempts")), counts(ready)) == ("done", 8, (0, 0))


@pytest.mark.parametrize(
    ("module", "step", "calls"), [(budget_calls, "prepare_request", 0), (budget_calls, "send", 1)]
)
def test_cancelling_admits_no_more_and_counts_a_call_under_way(
    ready, provider, monkeypatch, module, step, calls
):
    started, real = backfill(ready), getattr(module, step)

    def cancelled_meanwhile(*arguments):
        ready.api.write(f"/evaluation/backfills/{started}/cancel")
        return real(*arguments)

    monkeypatch.setattr(module, step, cancelled_meanwhile)
    assert outcome(progress(ready, started)) == ("done", calls, 0, 3 - calls)
    assert len(provider.requests) == len(listed(ready, "results")) == calls

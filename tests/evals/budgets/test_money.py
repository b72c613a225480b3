import pytest

from evals.budgets import calls
from tests.evals.budgets.helpers import ask, backfill, counts, listed, money, progress, scored
from tests.portal.traces.spans import turn
from tests.support.judge_setup import MODEL
from tests.support.provider import hang_up, http_error, level
from tests.support.requests import price
from tests.support.team import refusal


def limit(team, usd, **bounds):
    team.api.write("/evaluation/model-prices", price(MODEL, **bounds), method="PUT")
    team.api.write("/evaluation/budget", {"daily_count_limit": 100, "spend_limit_usd": usd}, method="PUT")


@pytest.mark.parametrize(("usd", "code"), [(0, "budget_exhausted"), (5, "spend_contract_unsupported")])
def test_a_limit_sends_nothing_to_an_unpriced_model_whatever_the_count(ready, provider, usd, code):
    ready.do("set_evaluation_budget", daily_count_limit=100, spend_limit_usd=usd)
    assert refusal(ask(ready))[1] == code
    ready.do("set_evaluation_budget", daily_count_limit=1000)
    assert refusal(ask(ready))[1] == code
    assert (provider.requests, listed(ready, "results"), counts(ready)) == ([], [], (0, 0))


def test_zero_stops_even_a_free_model(ready):
    limit(ready, 0, input_usd_per_million=0, output_usd_per_million=0)
    assert refusal(ask(ready)) == (402, "budget_exhausted")


def test_no_limit_needs_no_price_and_an_unknown_cost_is_not_zero(ready):
    assert scored(ready)["result"]["provenance"]["judge"]["cost_usd"] is None
    assert ready.api.read("/evaluation/budget")["spend"]["unbounded_calls"] == 1


def test_the_largest_charge_must_fit_to_the_last_digit(ready, provider):
    provider.answer = level("yes", cost="0.000000000001")
    limit(ready, 0.03)
    scored(ready, 1)
    assert money(ready) == ("0.000000000001", "0", "0.029999999999")
    assert refusal(ask(ready, 2)) == (402, "budget_exhausted")
    limit(ready, "0.030000000001")
    scored(ready, 2)


def test_what_earlier_days_of_the_month_spent_still_counts(clock, ready, provider):
    clock.advance(days=-30)
    provider.answer = level("yes", cost="0.03")
    limit(ready, "0.05")
    scored(ready, 1)
    clock.advance(days=30)
    assert refusal(ask(ready, 2)) == (402, "budget_exhausted")


def test_with_no_reported_cost_the_tokens_are_priced(ready):
    limit(ready, 1)
    assert scored(ready)["result"]["provenance"]["judge"]["cost_source"] == "price"
    assert money(ready) == ("0.00015", "0", "0.99985")


@pytest.mark.parametrize("answer", [level("yes", tokens=None), http_error(500), hang_up()])
def test_an_unknown_cost_holds_the_whole_reservation_until_the_month_ends(clock, ready, provider, answer):
    limit(ready, "0.05")
    provider.answer = answer
    ask(ready, 1)
    assert money(ready) == ("0", "0.03", "0.02")
    assert len(listed(ready, "attempts", unresolved=True)) == 1
    assert refusal(ask(ready, 2)) == (402, "budget_exhausted")
    clock.advance(minutes=1)
    assert money(ready) == ("0", "0", "0.05")


def test_the_request_keeps_to_the_token_bounds(ready, provider):
    limit(ready, 1, max_input_tokens=3000, max_output_tokens=50)
    ready.record(*turn(9, "é" * 1500))
    assert refusal(ask(ready, 9)) == (422, "evidence_too_long")
    scored(ready, 1)
    assert [body["max_completion_tokens"] for body in provider.requests] == [50]


@pytest.mark.parametrize("answer", [level("yes", cost="0.031"), level("yes", tokens=(21_000, 1000))])
def test_an_overcharge_is_booked_and_stops_paid_work_until_the_price_is_set_again(ready, provider, answer):
    limit(ready, 10)
    provider.answer = answer
    scored(ready, 1)
    assert money(ready) == ("0.031", "0", "9.969")
    ready.do("set_evaluation_budget", daily_count_limit=1000, spend_limit_usd=100)
    assert refusal(ask(ready, 2)) == (409, "budget_contract_breach")
    assert ready.api.read("/evaluation/budget")["breached_models"] == [MODEL]
    limit(ready, 10, input_usd_per_million=2)
    scored(ready, 2)


def test_a_price_raised_while_a_worker_gathers_evidence_is_the_one_reserved(ready, provider, monkeypatch):
    limit(ready, "0.05")
    prepare = calls.prepare_request

    def overtaken(*arguments):
        outgoing = prepare(*arguments)
        ready.do("set_model_price", **price(MODEL, input_usd_per_million=100))
        return outgoing

    monkeypatch.setattr(calls, "prepare_request", overtaken)
    progress(ready, backfill(ready, 1))
    assert provider.requests == []


@pytest.mark.parametrize("usd", [-1, "NaN", "1e30", "0.0000000000001", "lots"])
def test_a_limit_that_cannot_be_kept_exactly_is_refused(ready, usd):
    wanted = {"daily_count_limit": 1, "spend_limit_usd": usd}
    assert ready.api.send("/evaluation/budget", wanted, method="PUT").status_code == 400

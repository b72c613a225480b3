from concurrent.futures import ThreadPoolExecutor, wait
from decimal import Decimal

import pytest
from ruamel.yaml import YAML

from portal.gateway.replies import ModelUsage
from replays.engine.spending import Price, Spending
from replays.engine.trial_server.log import Fault

# A dollar a token.
PRICES = {"m": Price(input_per_million=1e6, output_per_million=1e6)}


def limited(dollars):
    return Spending(None, Decimal(dollars), PRICES)


@pytest.mark.parametrize(
    ("calls", "dollars", "made", "code"),
    [(25, None, 25, "model_call_limit"), (None, Decimal(50), 21, "cost_limit")],
)
def test_rival_threads_use_the_whole_limit_and_no_more(calls, dollars, made, code):
    spending = Spending(calls, dollars, PRICES)

    def call(_):
        try:
            reservation = spending.reserve("m", 5, 5)
        except Fault as fault:
            return fault.code
        return spending.settle(reservation, ModelUsage(input_tokens=1, output_tokens=1))

    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(call, range(200)))
    assert (outcomes.count(2), outcomes.count(code)) == (made, 200 - made)
    assert (spending.calls, spending.cost_usd, spending.stopped.code) == (made, 2 * made, code)


@pytest.mark.parametrize(("usage", "fits"), [(ModelUsage(cost_usd=Decimal(1)), True), (ModelUsage(), False)])
def test_a_call_waits_for_anothers_hold(usage, fits):
    spending = limited(15)
    first = spending.reserve("m", 5, 5)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(spending.reserve, "m", 5, 5)
        assert wait([second], 0.05).not_done
        assert spending.stopped is None
        spending.settle(first, usage)
        assert (second.exception(30) is None) == fits
    assert spending.cost_usd is None
    assert fits or "$10 is held for calls of unknown cost" in spending.stopped.message


def test_a_reported_cost_wins_over_the_price():
    spending = limited(100)
    spending.settle(spending.reserve("m", 5, 5), ModelUsage(None, 1, 1, Decimal("0.5")))
    spending.cancel(spending.reserve("m", 5, 5))
    assert (spending.calls, spending.cost_usd) == (1, 0.5)


def test_an_unpriced_model_stops_the_replay_and_shows_the_lines_to_add():
    spending = limited(1)
    with pytest.raises(Fault) as refused:
        spending.reserve("org/model: new", 1, 1)
    lines = refused.value.message.split("\n", 1)[1].replace("PRICE", "2.5")
    assert Price.model_validate(YAML(typ="safe").load(lines)["prices"]["org/model: new"]).of(10**6, 0) == 2.5
    with pytest.raises(Fault):
        spending.reserve("m", 0, 0)
    assert (spending.stopped.code, spending.calls) == ("model_not_priced", 0)

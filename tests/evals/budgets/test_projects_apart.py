"""One project's policy, prices, budget and spending say nothing about another's."""

import pytest

from tests.evals.budgets.helpers import allow, ask, counts, money, scored
from tests.portal.traces.spans import turn
from tests.support.judge_setup import MODEL, judge
from tests.support.provider import level
from tests.support.requests import price
from tests.support.team import refusal


@pytest.fixture
def neighbours(ready, outsiders):
    outsiders.record(*turn(1, "Is my parcel in?"))
    outsiders.do("create_evaluator", **judge())
    return outsiders


def test_no_permission_is_borrowed(ready, neighbours, provider):
    ready.do("set_model_price", **price(MODEL))
    assert refusal(ask(neighbours)) == (403, "content_policy_denied")
    allow(neighbours, "messages")
    assert refusal(ask(neighbours)) == (409, "budget_not_configured")
    neighbours.do("set_evaluation_budget", daily_count_limit=1, spend_limit_usd=1)
    assert refusal(ask(neighbours)) == (409, "spend_contract_unsupported")
    assert provider.requests == []


def test_no_charge_or_breach_is_shared(ready, neighbours, provider):
    allow(neighbours, "messages")
    for each in (ready, neighbours):
        each.do("set_model_price", **price(MODEL))
        each.do("set_evaluation_budget", daily_count_limit=1, spend_limit_usd="0.03")
    provider.answer = level("yes", cost="5")
    scored(ready)
    assert ready.api.read("/evaluation/budget")["breached_models"] == [MODEL]
    provider.answer = level("yes", cost="0.01")
    scored(neighbours)
    assert (counts(neighbours), money(neighbours)) == ((1, 0), ("0.01", "0", "0.02"))

"""What a backfill, a rule and an experiment say that they would send and spend."""

import pytest

from tests.evals.budgets.helpers import scored
from tests.portal.traces.spans import agent, run_id
from tests.support.judge_setup import MODEL, sampling
from tests.support.requests import call, exact, price
from tests.support.team import work

OPERATIONS = ("create_backfill", "upsert_eval_sampling_rule", "create_experiment")


@pytest.fixture
def shop(ready):
    """Ana's three runs, of which the first and the last have a result, and a newer run of Ben's."""
    for trace, user in ((11, "ana"), (12, "ana"), (13, "ana"), (14, "ben")):
        named = {"user.id": user, "case": str(trace)}
        ready.record(agent(1, f"The PIN of {user} is 4829", "Yes", attributes=named, trace=trace, at=trace))
    work()
    ready.do("set_model_price", **price(MODEL))
    scored(ready, 11), scored(ready, 13)
    return ready


def details(api, operation, wanted):
    version = exact("helpful")
    arguments = {
        "create_backfill": {"evaluator": version, "filter": wanted},
        "upsert_eval_sampling_rule": sampling(filter=wanted),
        "create_experiment": {
            "experiment_id": "e",
            "case_attribute": "case",
            "variants": [{"name": "one", "filter": wanted}],
            "evaluators": [version],
        },
    }
    return call(api, operation, arguments[operation]).json()["structuredContent"]["preview"]["details"]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_it_prices_and_shows_only_what_would_be_sent(shop, operation):
    shown = details(shop.api, operation, {"user_id": "ana"})
    assert "1 paid call, for at most $0.03 in all" in str(shown)
    assert shown["judge_request"]["subject_ref"] == run_id(12)
    scored(shop, 12)
    shown = details(shop.api, operation, {"user_id": "ana"})
    assert "no paid call" in str(shown) and "judge_request" not in shown


@pytest.mark.parametrize("operation", ["create_backfill", "upsert_eval_sampling_rule"])
def test_without_traces_read_a_right_guess_looks_like_a_wrong_one(shop, operation):
    api = shop.api_with("evals:read", "evals:write")
    for name, right, wrong in (("q", "4829", "4828"), ("user_id", "ana", "zoe")):
        hit, miss = (str(details(api, operation, {name: guess})) for guess in (right, wrong))
        assert hit == miss.replace(wrong, right)
    assert "judge_request" not in details(api, operation, {})

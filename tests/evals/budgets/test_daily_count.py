import socket
from dataclasses import replace

from evals.budgets.calls import send_and_store
from evals.budgets.ledger import begin_sending
from evals.budgets.tasks import expire_in_every_project
from tests.evals.budgets.helpers import allow, ask, counts, hold, listed, scored
from tests.portal.traces.spans import turn
from tests.support.judge_setup import judge
from tests.support.requests import rule
from tests.support.team import refusal


def test_no_budget_sends_nothing(team, provider):
    team.record(*turn(1))
    team.do("create_evaluator", **judge())
    allow(team, "messages")
    assert refusal(ask(team)) == (409, "budget_not_configured")
    assert provider.requests == []


def test_the_count_stops_calls_until_it_is_raised_or_the_day_ends(clock, ready, provider):
    ready.do("set_evaluation_budget", daily_count_limit=1)
    scored(ready, 1)
    assert refusal(ask(ready, 2)) == (429, "paid_count_exhausted")
    assert (len(provider.requests), len(listed(ready, "results"))) == (1, 1)
    ready.do("set_evaluation_budget", daily_count_limit=2)
    scored(ready, 2)
    assert refusal(ask(ready, 3)) == (429, "paid_count_exhausted")
    clock.advance(minutes=1)
    scored(ready, 3)
    assert counts(ready) == (1, 0)


def test_a_count_of_zero_does_not_promise_a_new_day(ready):
    ready.do("set_evaluation_budget", daily_count_limit=0)
    error = ask(ready).json()["error"]
    assert error["code"] == "paid_count_exhausted"
    assert "is zero" in error["message"] and "wait" not in error["message"]


def test_a_hold_uses_the_count(ready):
    ready.do("set_evaluation_budget", daily_count_limit=1)
    hold(ready, 1)
    assert refusal(ask(ready, 2)) == (429, "paid_count_exhausted")
    count = ready.api.read("/evaluation/budget")["count"]
    assert (count["used"], count["held"], count["left"]) == (1, 1, 0)


def test_a_timeout_keeps_its_hold_for_good(clock, ready, provider, settings):
    settings.GATEWAY = replace(settings.GATEWAY, timeout_seconds=1)
    provider.hold()
    assert refusal(ask(ready)) == (503, "judge_timeout")
    clock.advance(days=3)
    expire_in_every_project()
    assert [each["state"] for each in listed(ready, "attempts", unresolved=True)] == ["lost"]
    assert [day["held"] for day in ready.api.read("/evaluation/spending")["days"]] == [1]


def test_a_refused_connection_releases_its_hold(ready, settings):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        settings.GATEWAY = replace(settings.GATEWAY, base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        assert refusal(ask(ready)) == (503, "judge_unreachable")
    assert counts(ready) == (0, 0)


def test_a_hold_is_released_to_the_day_that_admitted_it_and_can_then_never_send(clock, ready, provider):
    ready.do("set_evaluation_budget", daily_count_limit=1)
    abandoned = hold(ready, 1)
    clock.advance(minutes=2)
    hold(ready, 2)
    expire_in_every_project()
    days = {day["day"]: day["held"] for day in ready.api.read("/evaluation/spending")["days"]}
    assert days == {"2031-01-31": 0, "2031-02-01": 1}
    assert refusal(ask(ready, 3)) == (429, "paid_count_exhausted")
    assert send_and_store(*abandoned).code == "attempt_consumed"
    assert provider.requests == []


def test_an_attempt_that_began_sending_is_not_released_when_it_expires(clock, ready):
    begin_sending(hold(ready)[0], 5)
    clock.advance(seconds=40)
    expire_in_every_project()
    assert counts(ready) == (0, 1)
    assert [each["code"] for each in listed(ready, "attempts")] == ["attempt_consumed"]


def test_a_free_evaluator_touches_no_count_and_no_money(ready):
    ready.do("set_evaluation_budget", daily_count_limit=0, spend_limit_usd=0)
    ready.do("create_evaluator", **rule())
    assert scored(ready, 1, "says_yes")["result"]["numeric_value"] == 1
    assert (listed(ready, "attempts"), counts(ready)) == ([], (0, 0))

"""A portal's agent spends the project's money, and none of its daily count."""

from decimal import Decimal

import pytest

from evals.budgets.pauses import failures_in_a_row
from evals.models import PaidAttempt
from tests.replays.executions.replayer import entry
from tests.support.provider import completion, http_error
from tests.support.requests import price

ASKS_THRICE = """
from urllib.request import Request, urlopen
def reply(messages):
    body = json.dumps({"model": "agents-model", "messages": messages}).encode()
    for _ in range(3):
        tried(urlopen, Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    return "No"
chat(reply)
"""


@pytest.fixture
def play(replayer, provider):
    def play(trials=1, **more):
        environment = {"OPENAI_BASE_URL": provider.url}
        replayer.register(entry(ASKS_THRICE, environment=environment, run={"workers": 4}, **more))
        return replayer.play(model_answers="live", customer="recorded", trials=trials)

    # $0.009 at the price below, and a little over $0.01 is reserved.
    provider.answer = completion("Hm", tokens=(100, 890))
    replayer.upload()
    return play


def limit(team, usd):
    team.do("set_evaluation_budget", daily_count_limit=0, spend_limit_usd=usd)


@pytest.mark.parametrize(("usd", "code"), [("0", "budget_exhausted"), ("5", "spend_contract_unsupported")])
def test_nothing_is_sent_with_no_money_or_no_price(replayer, provider, play, usd, code):
    limit(replayer.team, usd)
    report = play()
    assert (report["stopped"]["code"], report["passed"], provider.requests) == (code, 0, [])


@pytest.mark.slow
def test_racing_trials_never_pass_the_limit(replayer, provider, play):
    replayer.team.do("set_model_price", **price("agents-model"))
    limit(replayer.team, "0.05")
    report = play(trials=4)
    assert (report["stopped"]["code"], len(provider.requests)) == ("budget_exhausted", 5)
    assert report["summary"]["cost_usd"] == pytest.approx(0.045)
    budget = replayer.team.api.read("/evaluation/budget")
    assert (budget["spend"]["charged_usd"], budget["spend"]["held_usd"]) == ("0.045", "0")
    assert budget["count"]["used"] == 0
    (day,) = replayer.team.api.read("/evaluation/spending")["days"]
    assert day["charged"] == 5


def test_with_no_budget_the_calls_are_made_and_booked_at_the_operators_price(replayer, play):
    report = play(prices={"agents-model": {"input_per_million": 1, "output_per_million": 10}})
    assert report["passed"] == 1
    calls = replayer.team.api.read("/evaluation/attempts", replay_id=report["replay_id"])["attempts"]
    assert [(call["purpose"], call["cost_usd"]) for call in calls] == [("agent", "0.009")] * 3
    # They say nothing about the judge, so they must not end its pause.
    attempts = PaidAttempt.across_projects.all()
    attempts.filter(pk=attempts.earliest("pk").pk).update(
        purpose="judge", state="failed", code="judge_timeout"
    )
    assert len(failures_in_a_row(attempts)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("status", "is_held"), [(401, False), (500, True)])
def test_a_failed_call_holds_money_only_if_it_may_have_cost_some(replayer, provider, play, status, is_held):
    replayer.team.do("set_model_price", **price("agents-model"))
    limit(replayer.team, "5")
    provider.answer = http_error(status)
    assert play()["passed"] == 0
    spend = replayer.team.api.read("/evaluation/budget")["spend"]
    assert replayer.team.api.read("/evaluation/budget")["count"]["used"] == 0
    assert (spend["charged_usd"], Decimal(spend["held_usd"]) > 0) == ("0", is_held)

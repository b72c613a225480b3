import pytest

from evals.models import EvaluatorVersion
from portal.core.models import ApiKey, OperationLimit, OperationUse
from tests.portal.traces.spans import agent
from tests.support.clock import Clock
from tests.support.faults import broken
from tests.support.judge_setup import RULE_ID, evaluation, sampling
from tests.support.requests import call, examples, rule, token_of
from tests.support.rivals import at_once
from tests.support.team import refusal

EVALUATORS, RULES = "/evaluation/evaluators", "/evaluation/sampling-rules"
EXCEEDED = (429, "budget_exceeded")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return Clock(monkeypatch)


def limit(team, origin, daily_writes):
    return team.do("set_operation_limit", origin=origin, daily_writes=daily_writes)


def writes_accepted(api, tries=3):
    return [api.confirm(EVALUATORS, rule()).status_code for _ in range(tries)].count(200)


def test_a_limit_is_off_until_set_and_starts_again_each_day(team, clock):
    assert writes_accepted(team.api) == 3
    limit(team, "key:*", 4)
    assert writes_accepted(team.api) == 1
    assert refusal(team.api.confirm(EVALUATORS, rule())) == EXCEEDED
    assert EvaluatorVersion.of(team.project).count() == 4
    clock.advance(days=1)
    assert writes_accepted(team.api, 1) == 1
    uses = [(use["day"], use["writes"], use["left"]) for use in team.api.read("/operation-use")["uses"]]
    assert uses == [("2026-01-02", 1, 3), ("2026-01-01", 4, None)]


def test_each_origin_has_its_own_count_and_its_own_limit_wins(team, outsiders):
    favoured = team.api_with()
    limit(team, f"key:{ApiKey.of(team.project).get().key_id}", 2)
    limit(team, "key:*", 1)
    callers = favoured, team.api_with(), team.api_with(), team.session(), outsiders.api
    assert [writes_accepted(api) for api in callers] == [2, 1, 1, 3, 3]


def test_a_person_is_named_by_email_and_a_limit_can_be_removed(team):
    origin = limit(team, "person:Admin@support.example", 0).origin
    expected = {"origin": origin, "name": "admin@support.example", "daily_writes": 0}
    assert team.api.read("/operation-limits")["limits"] == [expected]
    assert writes_accepted(team.session()) == 0
    limit(team, origin, None)
    assert (writes_accepted(team.session()), team.api.read("/operation-limits")["limits"]) == (3, [])


def test_an_unknown_origin_or_a_key_without_the_scope_is_refused(team, outsiders):
    def answer(api, origin):
        return refusal(api.send("/operation-limits", {"origin": origin, "daily_writes": 1}, method="PUT"))

    for origin in (f"key:{outsiders.new_key().key_id}", "person:admin@other.example", "everyone"):
        assert answer(team.api, origin) == (404, "not_found")
    assert answer(team.api_with("evals:write"), "workspace") == (403, "scope_missing")


def test_previews_repeats_and_refusals_are_free(team):
    limit(team, "key:*", 2)
    token = team.api.preview(EVALUATORS, rule())["confirm_token"]
    assert [team.api.send(EVALUATORS, rule(), token=token).status_code for _ in range(3)] == [200] * 3
    team.record(agent(1, "Unanswered"))
    assert refusal(team.api.confirm("/evaluation/evaluate", evaluation(1, "says_yes")))[0] == 422
    assert writes_accepted(team.api) == 1
    assert team.api.send(EVALUATORS, rule(), token=token).status_code == 200


def test_a_refused_confirmation_applies_once_the_limit_is_raised(team):
    limit(team, "key:*", 0)
    token = team.api.preview(EVALUATORS, rule())["confirm_token"]
    assert refusal(team.api.send(EVALUATORS, rule(), token=token)) == EXCEEDED
    limit(team, "key:*", 1)
    assert team.api.send(EVALUATORS, rule(), token=token).status_code == 200


def test_access_and_spending_can_be_controlled_at_a_limit_of_zero(team):
    arguments, api = examples(team), team.session()
    OperationUse.of(team.project).delete()
    limit(team, "person:*", 0)
    names = ["revoke_key", "remove_member", "cancel_backfill", "set_evaluation_budget", "set_model_price"]
    for name in [*names, "set_content_policy", "delete_eval_sampling_rule"]:
        token = token_of(call(api, name, arguments[name]))
        assert call(api, name, arguments[name], confirm_token=token).status_code == 200, name
    api.write("/operation-limits", {"origin": "person:*", "daily_writes": 1}, method="PUT")
    assert writes_accepted(api) == 1


@pytest.mark.parametrize("off", [{"enabled": False}, {"sampling_rate": 0}, {"per_tick_limit": 0}])
def test_a_rule_can_be_turned_off_but_not_on_at_the_limit(team, off):
    team.do("create_evaluator", **rule())
    limit(team, "key:*", 1)
    team.api.write(RULES, sampling("says_yes"), method="PUT")
    assert team.api.write(RULES, sampling("says_yes", **off), method="PUT")["rule_id"] == RULE_ID
    assert refusal(team.api.confirm(RULES, sampling("says_yes"), method="PUT")) == EXCEEDED


@pytest.mark.parametrize(("model", "statement"), [(OperationLimit, "SELECT"), (OperationUse, "UPDATE")])
def test_a_write_that_cannot_be_counted_is_not_made(team, model, statement):
    api = team.api
    with broken(model, statement):
        assert refusal(api.confirm(EVALUATORS, rule())) == (503, "limits_unavailable")
    assert not EvaluatorVersion.of(team.project).exists()


@pytest.mark.django_db(transaction=True)
def test_rival_confirms_stop_at_the_limit(team):
    limit(team, "key:*", 3)
    api = team.api
    statuses = at_once(lambda number: api.confirm(EVALUATORS, rule(f"rule{number}")).status_code, range(10))
    assert sorted(statuses) == [200] * 3 + [429] * 7
    assert EvaluatorVersion.of(team.project).count() == OperationUse.of(team.project).get().writes == 3

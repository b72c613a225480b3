"""The operation limit and the monthly allowance, as sampled jobs meet them."""

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from evals.budgets.limits import set_allowance
from evals.models import Allowance, AllowanceUse, PaidAttempt, PaidDay
from portal.core.models import OperationLimit, OperationUse
from tests.evals.sampling.driver import CONVERSATION, OTHER_RULE, due
from tests.portal.traces.spans import turn
from tests.support.faults import broken
from tests.support.judge_setup import evaluation
from tests.support.provider import first_level, http_error
from tests.support.requests import WRITES, do_as, exact, examples, rule
from tests.support.team import refusal, work


def test_a_job_over_the_operation_limit_waits_for_the_next_slot_and_runs_the_next_day(sampler):
    sampler.limit("workspace", 2)
    sampler.set_rule()
    sampler.arrive(1, 2, 3)
    for _ in range(2):
        sampler.slot()
        [job] = sampler.jobs(retry_reason="budget_exceeded")
        assert (job["status"], due(job), job["plan_admission"]) == ("waiting", sampler.next_slot, None)
    assert (sampler.scored(), sampler.writes(), sampler.units()) == ({1, 2}, {"workspace": 2}, 2)
    assert sampler.rules()[0]["budget"] == {
        "origin": "workspace",
        "status": "budget_exceeded",
        "writes_left": 0,
    }
    sampler.slot(86_400)
    assert sampler.states() == {"done": 3}


def test_a_refused_job_is_not_tried_again_within_its_slot(sampler):
    sampler.limit("workspace", 0)
    sampler.set_rule()
    sampler.arrive(1)
    sampler.slot()
    sampler.limit("workspace", None)
    sampler.slot(6)
    assert sampler.states() == {"budget_exceeded": 1}
    sampler.slot(1)
    assert sampler.states() == {"done": 1}


def test_the_allowance_refuses_with_what_it_saw_and_no_operation_limit_helps(sampler):
    set_allowance(sampler.project, 2)
    sampler.limit("workspace", 1000)
    sampler.set_rule()
    sampler.arrive(1, 2, 3)
    sampler.slot()
    first, second, third = sampler.jobs()
    seen = {"period": "2026-01", "admission_limit": 2, "plan_revision": 1, "current_period": "2026-01"}
    seen |= {"current_used": 2, "current_limit": 2, "resets_at": "2026-02-01T00:00:00Z"}
    assert first["plan_admission"] == seen | {"status": "admitted", "admission_used": 1}
    assert second["plan_admission"] == seen | {"status": "admitted", "admission_used": 2}
    assert third["plan_admission"] == seen | {"status": "refused", "admission_used": 2}
    assert (third["retry_reason"], due(third)) == ("plan_limit_reached", sampler.next_slot)
    assert (sampler.scored(), sampler.writes()) == ({1, 2}, {"workspace": 2})

    set_allowance(sampler.project, 5)
    sampler.slot()
    first, _, third = (job["plan_admission"] for job in sampler.jobs())
    assert first == seen | {"status": "admitted", "admission_used": 1, "current_used": 3, "current_limit": 5}
    assert (third["admission_used"], third["admission_limit"], third["plan_revision"]) == (3, 5, 2)


def test_the_allowance_starts_again_each_month(sampler):
    set_allowance(sampler.project, 1)
    sampler.set_rule()
    sampler.arrive(1, 2, 3)
    sampler.slot(30 * 86_400)
    assert sampler.scored() == {1}
    sampler.slot(86_400)
    assert sampler.scored() == {1, 2}


@pytest.mark.parametrize(
    ("model", "statement", "code"),
    [
        (OperationLimit, "SELECT", "limits_unavailable"),
        (OperationUse, "UPDATE", "limits_unavailable"),
        (Allowance, "SELECT", "plan_limits_unavailable"),
        (AllowanceUse, "UPDATE", "plan_limits_unavailable"),
    ],
)
def test_a_ledger_that_fails_admits_nothing_and_neither_is_charged(sampler, model, statement, code):
    sampler.set_rule()
    sampler.arrive(1)
    with broken(model, statement):
        sampler.slot()
    [job] = sampler.jobs(retry_reason=code)
    assert (due(job), sampler.scored(), sampler.writes(), sampler.units()) == (
        sampler.next_slot,
        set(),
        {},
        0,
    )
    if code == "plan_limits_unavailable":
        assert (job["plan_admission"]["status"], job["plan_admission"]["period"]) == ("unavailable", None)
    sampler.slot()
    assert (sampler.scored(), sampler.writes(), sampler.units()) == ({1}, {"workspace": 1}, 1)


def test_readers_say_what_they_could_not_check(sampler):
    sampler.set_rule()
    sampler.arrive(1)
    sampler.slot()
    with broken(Allowance), broken(OperationLimit):
        seen, budget = sampler.jobs()[0]["plan_admission"], sampler.rules()[0]["budget"]
    assert (seen["admission_used"], seen["current_used"], seen["current_period"]) == (1, None, None)
    assert budget["status"] == "limits_unavailable"


def test_refused_jobs_do_not_keep_an_admitted_one_out_of_the_slot(sampler):
    set_allowance(sampler.project, 1)
    sampler.set_rule(rule_id=OTHER_RULE, filter={"user_id": "ana"})
    sampler.arrive(1)
    sampler.arrive(2, user="ana")
    sampler.tick()
    sampler.team.do("delete_eval_sampling_rule", rule_id=OTHER_RULE)
    sampler.set_rule(per_tick_limit=1)
    sampler.slot()
    assert sampler.scored() == {2}


def test_two_rules_on_one_subject_share_one_charge_and_one_call(judged, provider):
    judged.set_rule("helpful")
    judged.set_rule("helpful", rule_id=OTHER_RULE)
    judged.arrive(1)
    judged.slot()
    first, second = judged.jobs()
    assert (first["work_id"], first["plan_admission"]) == (second["work_id"], second["plan_admission"])
    assert (judged.states(), len(provider.requests)) == ({"done": 2}, 1)
    assert (judged.writes(), judged.units()) == ({"workspace": 1}, 1)


def test_each_version_of_a_subject_is_a_unit(sampler):
    sampler.team.do("create_evaluator", **rule(value="No"))
    sampler.set_rule()
    sampler.set_rule(rule_id=OTHER_RULE, evaluator=exact(version=2))
    sampler.arrive(1)
    sampler.slot()
    assert sampler.units() == 2


def test_admitted_work_finishes_under_limits_that_have_since_closed(judged, provider):
    provider.answer = http_error(503)
    judged.set_rule("helpful")
    judged.arrive(1)
    judged.slot()
    set_allowance(judged.project, 0)
    judged.limit("workspace", 0)
    provider.answer = first_level
    judged.slot()
    assert (judged.states(), judged.writes(), judged.units()) == ({"done": 1}, {"workspace": 1}, 1)


def test_a_subject_scored_meanwhile_is_not_charged(sampler):
    sampler.set_rule(per_tick_limit=1)
    sampler.arrive(1, 2)
    sampler.slot()
    sampler.team.api.write("/evaluation/evaluate", evaluation(2, "says_yes"))
    sampler.slot()
    assert (sampler.states(), sampler.units()) == ({"done": 2}, 1)


def test_a_free_evaluator_touches_no_paid_ledger(sampler):
    sampler.team.do("set_evaluation_budget", daily_count_limit=0, spend_limit_usd=0)
    sampler.set_rule()
    sampler.arrive(1)
    with broken(PaidDay), broken(PaidAttempt):
        sampler.slot()
    assert (sampler.states(), sampler.units()) == ({"done": 1}, 1)


def test_interactive_calls_and_backfills_use_no_allowance(judged):
    set_allowance(judged.project, 0)
    judged.arrive(1, 2)
    judged.team.api.write("/evaluation/evaluate", evaluation(1))
    judged.team.api.write("/evaluation/backfills", {"evaluator": exact()})
    work()
    assert (judged.scored(), judged.units()) == ({1, 2}, 0)


def test_no_operation_changes_the_allowance(team):
    set_allowance(team.project, 3)
    arguments = examples(team)
    with CaptureQueriesContext(connection) as queries:
        for name in WRITES:
            with transaction.atomic():
                do_as(team, "admin", name, **arguments[name])
                transaction.set_rollback(True)
    touching = [each["sql"] for each in queries if Allowance._meta.db_table in each["sql"]]
    assert {sql.split()[0] for sql in touching} == {"SELECT"}
    body = {"daily_count_limit": 1, "allowance": {"limit": 9}}
    assert refusal(team.session().send("/evaluation/budget", body, method="PUT")) == (400, "invalid_argument")


def test_the_queries_of_a_slot_do_not_grow_with_its_jobs(sampler):
    sampler.set_rule()
    sampler.set_rule(rule_id=OTHER_RULE)
    sampler.set_rule(rule_id=OTHER_RULE.replace("2", "3"), subject_kind=CONVERSATION)

    def queries(traces):
        sampler.team.record(*(each for trace in traces for each in turn(trace, at=trace * 1000)))
        work()
        with CaptureQueriesContext(connection) as made:
            sampler.slot(30)
        return len(made)

    queries([1])
    assert queries([2, 3]) == queries(range(4, 34))
    assert sampler.states() == {"done": 66, "still_growing": 33}

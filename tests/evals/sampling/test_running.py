"""Retries, reclaims and financial refusals of jobs that have been picked."""

from contextlib import nullcontext, suppress
from datetime import timedelta

import pytest

from evals.budgets import calls
from evals.models import ModelPrice, PaidDay
from evals.sampling import tasks
from evals.sampling.tasks import run_jobs
from tests.evals.sampling.driver import due
from tests.portal.traces.spans import run_id
from tests.support.faults import broken
from tests.support.judge_setup import MODEL, evaluation
from tests.support.provider import first_level, hang_up, http_error, refusal
from tests.support.requests import price


class Killed(BaseException):
    pass


def die(*_):
    raise Killed


@pytest.fixture
def picked(judged):
    judged.set_rule("helpful")
    judged.arrive(1)
    return judged


def test_a_failing_provider_is_asked_three_times_with_growing_delays_at_one_charge(picked, provider):
    provider.answer = http_error(503)
    picked.slot()
    delays = []
    while (job := picked.jobs()[0])["status"] == "waiting":
        delays.append((due(job) - picked.clock.now).total_seconds())
        picked.slot(delays[-1] - 1)
        assert len(provider.requests) == len(delays)
        picked.slot(1)
    picked.slot(86_400)
    assert (delays, len(provider.requests)) == ([7, 20], 3)
    assert (job["status"], job["retry_reason"]) == ("failed", "judge_unavailable")
    assert (picked.writes(), picked.units(), picked.scored()) == ({"workspace": 1}, 1, set())


@pytest.mark.parametrize(("asked", "waited"), [(600, 600), (10**7, 86_400)])
def test_retry_after_is_honoured_up_to_a_day(picked, provider, asked, waited):
    provider.answer = http_error(429, retry_after=asked)
    picked.slot()
    [job] = picked.jobs(retry_reason="judge_rate_limited")
    assert due(job) == picked.next_slot + timedelta(seconds=waited)
    provider.answer = first_level
    picked.slot(waited)
    assert len(provider.requests) == 1
    picked.slot()
    assert picked.states() == {"done": 1}


def test_an_explicit_request_overtakes_the_delay_and_the_job_reuses_its_verdict(picked, provider):
    provider.answer = http_error(429, retry_after=600)
    picked.slot()
    provider.answer = first_level
    picked.team.api.write("/evaluation/evaluate", evaluation(1))
    picked.slot(700)
    assert (picked.states(), len(provider.requests), picked.units()) == ({"done": 1}, 2, 1)


@pytest.mark.parametrize("answer", [refusal(), hang_up()])
def test_a_call_that_may_have_been_paid_for_is_not_repeated(picked, provider, answer):
    provider.answer = answer
    picked.slot()
    picked.slot(3600)
    [job] = picked.jobs()
    assert (job["status"], job["next_attempt_at"], len(provider.requests)) == ("failed", None, 1)


def test_a_job_is_reclaimed_after_its_lease_at_no_second_charge(sampler):
    sampler.set_rule()
    sampler.arrive(1)
    sampler.tick()
    assert len(tasks.claim_jobs()) == 1
    sampler.slot()
    assert sampler.states() == {"running": 1}
    sampler.slot(20)
    assert (sampler.states(), sampler.writes(), sampler.units()) == ({"done": 1}, {"workspace": 1}, 1)


def test_a_subject_that_stops_workers_fails_alone(sampler, monkeypatch):
    def score(version, subjects, real=tasks.score_in_background):
        return die() if run_id(2) in [each.ref for each in subjects] else real(version, subjects)

    monkeypatch.setattr(tasks, "score_in_background", score)
    sampler.set_rule()
    sampler.arrive(1, 2, 3)
    for _ in range(7):
        sampler.tick(30)
        while tasks.JOB_LEASES.claimable().exists():
            with suppress(Killed):
                run_jobs(0)
    assert (sampler.states(), sampler.units()) == ({"done": 2, "worker_failed": 1}, 3)


def test_a_worker_lost_during_a_call_leaves_attempt_consumed(picked, provider, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(calls, "send", die)
        picked.slot()
    picked.slot(60)
    assert picked.states() == {"running": 1}
    picked.slot(300)
    [job] = picked.jobs(retry_reason="attempt_consumed")
    assert (job["status"], provider.requests, picked.units()) == ("failed", [], 1)


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize(
    ("code", "count", "usd"),
    [
        ("paid_count_exhausted", 0, None),
        ("budget_exhausted", 9, 0),
        ("spend_contract_unsupported", 9, 5),
        ("budget_contract_breach", 9, 5),
        ("spend_accounting_unavailable", 9, None),
        ("content_policy_denied", 9, None),
    ],
)
def test_a_refusal_keeps_its_code_and_waits_for_the_next_slot(picked, provider, code, count, usd, started):
    team = picked.team
    if started:
        picked.tick()
    team.do("set_evaluation_budget", daily_count_limit=count, spend_limit_usd=usd)
    if code == "budget_contract_breach":
        team.do("set_model_price", **price(MODEL))
        ModelPrice.of(team.project).update(breached_at=picked.clock.now)
    if code == "content_policy_denied":
        team.do("set_content_policy", judge_transfer={"allow": []})
    with broken(PaidDay) if code == "spend_accounting_unavailable" else nullcontext():
        picked.slot()
    [job] = picked.jobs(retry_reason=code)
    assert (job["status"], due(job), job["finished_at"]) == ("waiting", picked.next_slot, None)
    assert "no usable verdict" not in job["explanation"]
    assert (provider.requests, picked.scored(), picked.units()) == ([], set(), int(started))

    team.do("set_evaluation_budget", daily_count_limit=9, spend_limit_usd=None)
    team.do("set_content_policy", judge_transfer={"allow": ["messages"]})
    picked.slot()
    assert (picked.states(), picked.units()) == ({"done": 1}, 1)


def test_a_claimed_job_sends_nothing_once_its_rule_is_off(picked, provider):
    picked.tick()
    claimed = tasks.claim_jobs()
    picked.set_rule("helpful", enabled=False)
    tasks.run_claimed_jobs(claimed)
    assert (picked.states(), provider.requests) == ({"rule_stopped": 1}, [])

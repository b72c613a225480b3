"""Several machines in one slot, as threads."""

from uuid import UUID

import pytest

from evals.budgets.limits import set_allowance
from evals.models import Job
from evals.sampling.tasks import claim_jobs, run_jobs, tick
from tests.support.judge_setup import evaluation
from tests.support.requests import rule
from tests.support.rivals import at_once

pytestmark = pytest.mark.django_db(transaction=True)


def rival_ticks(sampler):
    sampler.clock.advance(seconds=10)
    at_once(tick, [sampler.project.pk] * 6)


def test_rival_ticks_share_one_slot(sampler):
    sampler.set_rule(per_tick_limit=4)
    sampler.arrive(*range(1, 21))
    rival_ticks(sampler)
    assert (sampler.states(), sampler.units()) == ({"running": 4, "queued": 16}, 4)


@pytest.mark.parametrize("code", ["budget_exceeded", "plan_limit_reached"])
def test_rival_ticks_of_several_rules_stop_at_the_limit(sampler, code):
    for number in range(3):
        sampler.team.do("create_evaluator", **rule(f"rule{number}"))
        sampler.set_rule(f"rule{number}", rule_id=str(UUID(int=number)))
    sampler.limit("workspace", 7 if code == "budget_exceeded" else None)
    set_allowance(sampler.project, 7 if code == "plan_limit_reached" else None)
    sampler.arrive(1, 2, 3, 4, 5)
    rival_ticks(sampler)
    assert (sampler.states(), sampler.writes(), sampler.units()) == (
        {"running": 7, code: 8},
        {"workspace": 7},
        7,
    )


def test_ticks_and_requests_of_one_key_share_its_limit(sampler):
    api, origin = sampler.key()
    sampler.team.do("create_evaluator", **rule("other"))
    sampler.set_rule(by=api)
    sampler.limit(origin, 6)
    sampler.arrive(1, 2, 3, 4)

    def act(trace):
        if not trace:
            return tick(sampler.project.pk)
        return api.confirm("/evaluation/evaluate", evaluation(trace, "other")).status_code

    assert at_once(act, [0, 1, 2, 0, 3, 4]).count(200) + sampler.units() == 5
    assert sampler.writes() == {origin: 6}


def test_rival_workers_call_once_for_each_job(judged, provider):
    judged.set_rule("helpful")
    judged.arrive(*range(1, 9))
    judged.tick()
    at_once(run_jobs, range(4))
    judged.slot()
    assert (judged.states(), len(provider.requests)) == ({"done": 8}, 8)


def test_rival_workers_never_claim_the_same_free_job(sampler):
    sampler.set_rule()
    sampler.arrive(*range(1, 21))
    sampler.tick()
    claimed = [job for jobs in at_once(lambda _: claim_jobs(), range(6)) for job in jobs]
    assert len(claimed) == len({job.pk for job in claimed}) == 20
    assert {job.claims for job in [*claimed, *Job.of(sampler.project)]} == {1}

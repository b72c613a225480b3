from datetime import timedelta

import pytest

from evals.models import PaidAttempt, Result
from portal.core.models import ApiKey
from tests.support.provider import first_level, http_error
from tests.support.requests import exact, rule


def origin_of(receipt):
    return receipt["budget_origin"]["origin"]


@pytest.mark.parametrize(
    ("change", "moves"),
    [
        ({"evaluator": exact("other")}, True),
        ({"sampling_rate": 0.5}, True),
        ({"per_tick_limit": 7}, True),
        ({"filter": {"tool": "refund"}}, True),
        # Or anyone could raise a rule's rate while it is off, and have its author pay.
        ({"enabled": False, "per_tick_limit": 500}, True),
        ({}, False),
        ({"enabled": False}, False),
        ({"sampling_rate": 0}, False),
        ({"per_tick_limit": 0}, False),
    ],
)
def test_changing_the_work_moves_the_origin_and_disabling_keeps_it(sampler, change, moves):
    sampler.team.do("create_evaluator", **rule("other"))
    (author, first), (updater, second) = sampler.key(), sampler.key()
    assert origin_of(sampler.set_rule(by=author)) == first
    sampler.set_rule(by=updater, **change)
    assert origin_of(sampler.rules()[0]) == (second if moves else first)


def test_each_job_is_one_write_of_the_origin_at_its_admission(sampler):
    (author, first), (updater, second) = sampler.key(), sampler.key()
    sampler.set_rule(by=author, per_tick_limit=2)
    sampler.arrive(1, 2, 3)
    sampler.tick()
    sampler.set_rule(by=updater, per_tick_limit=9)
    sampler.slot()
    assert [job["origin"] for job in sampler.jobs()] == [first, first, second]
    assert sampler.writes() == {first: 1 + 2, second: 1 + 1}
    assert sorted(Result.of(sampler.project).values_list("origin", flat=True)) == sorted(
        [first, first, second]
    )


@pytest.mark.parametrize("ending", ["revoked", "expired", "removed"])
def test_the_workspace_pays_for_fresh_work_and_admitted_work_keeps_its_origin_and_month(
    judged, provider, ending
):
    team, person = judged.team, judged.team.people["admin"]
    api, origin = (team.session(), f"person:{person.pk}") if ending == "removed" else judged.key()
    assert judged.set_rule("helpful", by=api)["budget_origin"]["kind"] == origin.split(":")[0]
    provider.answer = http_error(503)
    judged.arrive(1)
    judged.slot()

    if ending == "removed":
        team.do("set_member_role", email=team.people["viewer"].email, role="admin")
        team.do("remove_member", email=person.email)
    elif ending == "revoked":
        team.do("revoke_key", key_id=origin.removeprefix("key:"))
    else:
        ApiKey.of(team.project).update(expires_at=judged.clock.now + timedelta(days=1))
    provider.answer = first_level
    judged.clock.advance(days=31)
    judged.arrive(2)
    judged.slot()

    jobs = [(job["status"], job["origin"], job["plan_admission"]["period"]) for job in judged.jobs()]
    assert jobs == [("done", origin, "2026-01"), ("done", "workspace", "2026-02")]
    attempts = PaidAttempt.of(team.project).order_by("pk")
    assert [each.origin for each in attempts] == [origin, origin, "workspace"]
    assert (judged.writes(), judged.units()) == ({origin: 2, "workspace": 1}, 1)
    [stored] = judged.rules()
    assert (stored["active"], origin_of(stored), stored["budget_origin"]["active"]) == (True, origin, False)
    assert stored["budget"]["origin"] == "workspace"


def test_the_workspace_limit_holds_for_an_orphaned_rule(sampler):
    api, origin = sampler.key()
    sampler.set_rule(by=api)
    sampler.team.do("revoke_key", key_id=origin.removeprefix("key:"))
    sampler.limit("workspace", 1)
    sampler.arrive(1, 2)
    sampler.slot()
    assert sampler.states() == {"done": 1, "budget_exceeded": 1}

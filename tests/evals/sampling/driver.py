"""A project with the free evaluator `says_yes`, whose sampler and workers the test drives."""

from collections import Counter
from datetime import datetime, timedelta

from django.test import Client

from evals.models import Job, Result
from evals.sampling.tasks import JOB_LEASES, run_jobs, tick
from portal.core.models import OperationUse
from tests.portal.traces.spans import START, turn
from tests.support.judge_setup import sampling
from tests.support.requests import rule
from tests.support.team import Api, work

RULES, JOBS = "/evaluation/sampling-rules", "/evaluation/jobs"
OTHER_RULE = "00000000-0000-4000-8000-000000000020"
WINDOW = {"from": START.isoformat(), "to": (START + timedelta(days=35)).isoformat()}
CONVERSATION = "SUBJECT_KIND_CONVERSATION"


def due(job):
    return datetime.fromisoformat(job["next_attempt_at"])


class Sampler:
    def __init__(self, team, clock):
        self.team, self.clock, self.project = team, clock, team.project
        team.do("create_evaluator", **rule())

    def key(self):
        """A new key's client, and its origin."""
        key = self.team.new_key("evals:read", "evals:write")
        return Api(Client(headers={"X-Anectico-API-Key": key.key})), f"key:{key.key_id}"

    def set_rule(self, evaluator_id="says_yes", by=None, **more):
        """As the operator, whose rules the workspace pays for, unless a client is given."""
        if by:
            return by.write(RULES, sampling(evaluator_id, **more), method="PUT")
        receipt = self.team.do("upsert_eval_sampling_rule", **sampling(evaluator_id, **more))
        return receipt.model_dump(mode="json")

    def limit(self, origin, daily_writes):
        self.team.do("set_operation_limit", origin=origin, daily_writes=daily_writes)

    def arrive(self, *traces, **options):
        """Whole runs, which then have time to go quiet."""
        self.team.record(*(each for trace in traces for each in turn(trace, **options)))
        work()
        self.clock.advance(seconds=20)

    def tick(self, seconds=10):
        """Starts jobs, and runs none."""
        self.clock.advance(seconds=seconds)
        work()
        tick(self.project.pk)

    def slot(self, seconds=10):
        self.tick(seconds)
        while JOB_LEASES.claimable().exists():
            run_jobs(0)

    @property
    def next_slot(self):
        return self.clock.now.replace(second=self.clock.now.second // 10 * 10) + timedelta(seconds=10)

    def rules(self):
        return self.team.api.read(RULES)["rules"]

    def jobs(self, **filters):
        """Oldest first."""
        return self.team.api.read(JOBS, **WINDOW | {"limit": 1000} | filters)["jobs"][::-1]

    def states(self):
        """How many jobs have each reason or, with none, each status."""
        rows = Job.of(self.project).values_list("retry_reason", "status")
        return dict(Counter(reason or status for reason, status in rows))

    def refs(self):
        return set(Result.of(self.project).values_list("subject_ref", flat=True))

    def scored(self):
        return {int(ref, 16) for ref in self.refs()}

    def writes(self):
        total = Counter()
        for use in OperationUse.of(self.project):
            total[use.origin] += use.writes
        return dict(total)

    def units(self):
        return self.team.api.read("/evaluation/budget")["allowance"]["used"]

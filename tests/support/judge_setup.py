"""A project that is set up for a scripted judge, and the sampler and its workers run by hand."""

import json
from datetime import timedelta

from django.db.models import F

from evals.models import SamplingRule
from evals.sampling.tasks import JOB_LEASES, run_jobs, tick
from portal.runs.models import StoredRun
from tests.portal.traces.spans import run_id
from tests.support.requests import exact
from tests.support.team import work

MODEL = "scripted-judge"
RULE_ID = "00000000-0000-4000-8000-000000000010"
EVERYTHING = ["messages", "tool_calls", "context"]


def judge(evaluator_id="helpful", **config):
    levels = [{"name": "yes", "description": "It helped.", "score": 1}, {"name": "no", "score": 0}]
    config = {"question": "Did the agent help?", "levels": levels, "evidence": ["messages"]} | config
    return {
        "evaluator_id": evaluator_id,
        "kind": "EVALUATOR_KIND_DECISION_SCORE",
        "config_json": json.dumps(config),
    }


def open_for_judging(team, count=100, usd=None):
    team.do("create_evaluator", **judge())
    team.do("set_content_policy", judge_transfer={"allow": EVERYTHING})
    team.do("set_evaluation_budget", daily_count_limit=count, spend_limit_usd=usd)


def evaluation(trace=1, evaluator_id="helpful"):
    return {
        "evaluator": exact(evaluator_id),
        "subject_kind": "SUBJECT_KIND_AGENT_RUN",
        "subject_ref": run_id(trace),
    }


def sampling(evaluator_id="helpful", **more):
    return {"rule_id": RULE_ID, "evaluator": exact(evaluator_id), "sampling_rate": 1} | more


def let_runs_settle(team):
    work()
    StoredRun.of(team.project).update(grew_at=F("grew_at") - timedelta(minutes=1))


def sample(team):
    """One sampler slot, and the work that it starts."""
    SamplingRule.of(team.project).update(last_slot=None)
    tick(team.project.pk)
    while JOB_LEASES.claimable().exists():
        run_jobs(0)

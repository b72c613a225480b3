import json

from evals.evaluators.queries import find_version
from evals.models import Backfill, BackfillBatch, PaidAttempt, PaidDay
from tests.portal.traces.spans import START, run_id
from tests.support.team import MARK


def add_rows(team, number):
    """These operations add to no list."""


def examples(team):
    levels = [{"name": "yes", "score": 1}, {"name": "no", "score": 0}]
    config = json.dumps({"question": "Did it help?", "levels": levels, "model": "scripted-judge"})
    team.do(
        "create_evaluator",
        evaluator_id=f"{MARK}-judge",
        kind="EVALUATOR_KIND_DECISION_SCORE",
        config_json=config,
    )
    version = find_version(team.project, f"{MARK}-judge", 1)
    about = {"evaluator": version, "subject_kind": version.subject_kind, "filter": {}, "total": 1}
    backfill = Backfill.across_projects.create(project=team.project, **about)
    refused = {"finished_at": START, "refused": 1, "refusal": "The backfill was cancelled."}
    BackfillBatch.objects.create(backfill=backfill, paid=True, subject_refs=[run_id(1)], **refused)
    owned = {"project": team.project, "evaluator": version}
    sizes = dict.fromkeys(["request_bytes", "cut_characters", "redactions", "policy_revision"], 0)
    subject = {"subject_kind": version.subject_kind, "subject_ref": run_id(1)}
    times = dict.fromkeys(["admitted_at", "expires_at", "finished_at"], START)
    lost = PaidAttempt.across_projects.create(**owned, **sizes, **subject, **times, state="lost")
    PaidDay(**owned, day=START, held=1, unbounded=1).save()
    return {
        "retry_backfill": {"backfill_id": str(backfill.backfill_id)},
        "settle_paid_attempts": {
            "cost_usd": "0",
            "reason": "Not on the bill",
            "attempt_ids": [str(lost.attempt_id)],
        },
    }

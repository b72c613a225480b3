"""What the tests of paid judging do again and again."""

from contextlib import contextmanager

from django.db import OperationalError, connection

from evals.backfills.tasks import judge_batches
from evals.budgets.judge_requests import prepare_request
from evals.budgets.ledger import hold_for_subject
from evals.evaluators.queries import find_version
from evals.results.storage import Requester
from evals.results.subjects import find_subject
from evals.scoring.kinds import SubjectKind
from tests.portal.traces.spans import run_id
from tests.support.judge_setup import evaluation
from tests.support.requests import exact

EVALUATE = "/evaluation/evaluate"


def ask(team, trace=1, evaluator_id="helpful"):
    return team.api.confirm(EVALUATE, evaluation(trace, evaluator_id))


def scored(team, trace=1, evaluator_id="helpful"):
    return team.api.write(EVALUATE, evaluation(trace, evaluator_id))


def listed(team, name, **query):
    return team.api.read(f"/evaluation/{name}", **query)[name]


def counts(team):
    count = team.api.read("/evaluation/budget")["count"]
    return count["charged"], count["held"]


def money(team):
    spend = team.api.read("/evaluation/budget")["spend"]
    return spend["charged_usd"], spend["held_usd"], spend["left_usd"]


def allow(team, *classes, **more):
    team.do("set_content_policy", judge_transfer={"allow": list(classes), **more})


def hold(team, trace=1):
    """An admitted attempt whose process has sent nothing yet, its subject and its request."""
    version = find_version(team.project, "helpful", 1)
    subject = find_subject(team.project, SubjectKind.RUN, run_id(trace))
    outgoing = prepare_request(version, subject)
    return hold_for_subject(version, subject, outgoing, Requester("workspace", "Tests")), subject, outgoing


def backfill(team, *traces):
    wanted = {"filter": {"run_ids": [run_id(trace) for trace in traces]}} if traces else {}
    return team.api.write("/evaluation/backfills", {"evaluator": exact("helpful"), **wanted})["backfill_id"]


def progress(team, backfill_id):
    """After the workers have done all that is due."""
    for _ in range(3):
        judge_batches(0)
    return team.api.read(f"/evaluation/backfills/{backfill_id}")


def outcome(view):
    return view["status"], view["scored"], view["unmeasurable"], view["refused"]


@contextmanager
def failing(*words, times=10**6):
    """Statements that hold all these words meet a database error."""
    left = iter(range(times))

    def execute(run, sql, *rest):
        if all(word in sql for word in words) and next(left, None) is not None:
            raise OperationalError("disk I/O error")
        return run(sql, *rest)

    with connection.execute_wrapper(execute):
        yield

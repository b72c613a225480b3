"""A valid request for every operation. Tests loop over these, so a new operation needs one here."""

import json
from urllib.parse import urlencode

from django.apps import apps

from annotations.models import Queue, QueueItem
from evals.evaluators.queries import find_version
from evals.models import BackfillBatch, Job, PaidAttempt, PaidDay, SamplingRule
from portal.core.actors import ActorKind, Channel, person_actor
from portal.core.models import Membership, OperationUse
from portal.core.registry.invoke import apply_at_once
from portal.core.registry.operation import OPERATIONS, Read, Write
from portal.site.openapi import path_fields, plain_route
from tests.portal.traces.spans import START, run_id, span, turn
from tests.support.examples import AREAS
from tests.support.team import MARK, work

READS = [name for name, operation in OPERATIONS.items() if isinstance(operation, Read)]
WRITES = [name for name, operation in OPERATIONS.items() if isinstance(operation, Write)]
LISTS = [name for name in READS if "cursor" in OPERATIONS[name].input.model_fields]
FOR_PEOPLE = [name for name, operation in OPERATIONS.items() if operation.actor_kinds == {ActorKind.PERSON}]


def rule(evaluator_id="says_yes", field="run.output", op="contains", value="Yes", **more):
    config = {"aggregation": "all", "assertions": [{"field": field, "op": op, "value": value}]}
    kind = "EVALUATOR_KIND_DETERMINISTIC"
    return {"evaluator_id": evaluator_id, "kind": kind, "config_json": json.dumps(config), **more}


def exact(evaluator_id="says_yes", version=1):
    return {"evaluator_id": evaluator_id, "version": version}


def price(model, **more):
    """At most $0.03 a call."""
    bounds = {"max_input_tokens": 20_000, "max_output_tokens": 1000}
    return {"model": model, "input_usd_per_million": "1", "output_usd_per_million": "10", **bounds, **more}


def rubric(rubric_id="quality", **more):
    questions = [{"metric_name": "says_yes", "text": "Did the agent say yes?"}]
    return {"rubric_id": rubric_id, "name": "Quality", "questions": questions} | more


def do_as(team, role, operation, /, **arguments):
    """`team.do` as a signed-in person."""
    membership = Membership.of(team.project).get(user=team.people[role])
    actor = person_actor(membership, Channel.PORTAL, "http://testserver")
    return apply_at_once(OPERATIONS[operation], actor, arguments)


def add_review_rows(team, number):
    """An empty queue, and a disputed item in the first queue. None is blind: admins read all scores."""
    name, run = f"{MARK}{number}", run_id(number)
    team.do("create_rubric", **rubric(name, name=name))
    settings = {"rubric": {"rubric_id": name, "version": 1}, "blind": False, "reviewers_per_item": 2}
    first = Queue.of(team.project).filter(name=MARK).first()
    first = first or team.do("create_review_queue", name=MARK, **settings)
    team.do("fill_review_queue", queue_id=first.queue_id, filter={"run_ids": [run]})
    item = QueueItem.of(team.project).get(queue__queue_id=first.queue_id, subject_ref=run)
    for role, answer in (("admin", "pass"), ("reviewer", "fail")):
        do_as(team, role, "submit_review", item_id=item.item_id, answers={"says_yes": answer}, comment=name)
    do_as(team, "reviewer", "submit_annotation", subject_ref=run, metric_name=MARK, label="pass")
    return {"disputed": item, "empty_queue": team.do("create_review_queue", name=name, **settings)}


def review_examples(team, added):
    queue, empty = (
        {"queue_id": str(each.queue_id)} for each in (added["disputed"].queue, added["empty_queue"])
    )
    team.do("fill_review_queue", **queue, filter={"run_ids": [run_id(1001)]})
    item = {"item_id": str(QueueItem.of(team.project).get(subject_ref=run_id(1001)).item_id)}
    asked = {"rubric_id": f"{MARK}1", "version": 1}
    return {
        "create_audit_queue": {"evaluator": exact(MARK)},
        "create_review_queue": {"name": "Another", "rubric": asked, "blind": False, "fill": {"count": 1}},
        "create_rubric": rubric(),
        "export_annotations": {},
        "fill_review_queue": empty,
        "get_corrected_rate": exact(MARK),
        "get_review_queue": queue,
        "get_rubric": asked,
        "lease_review_items": queue,
        "list_annotations": {},
        "list_calibration": {"evaluator_id": MARK},
        "list_calibration_subjects": exact(MARK) | {"cell": "both_pass"},
        "list_review_items": queue,
        "list_review_queues": {},
        "list_rubrics": {},
        "skip_review_item": item,
        "submit_annotation": {"subject_ref": run_id(1), "metric_name": "polite", "numeric_value": 1},
        "submit_review": item | {"answers": {"says_yes": "pass"}},
        "undo_review": {"item_id": str(added["disputed"].item_id)},
        "update_review_queue": empty | {"name": "Renamed"},
    }


def add_rows(team, number):
    """Adds at least one row to every list. All the runs happen at the same instant."""
    name, email = f"{MARK}{number}", f"{MARK}{number}@example.com"
    team.record(*turn(number, f"Is {MARK} in?", session=f"{MARK}/{number}"), span(1, trace=1000 + number))
    team.do("create_evaluator", **rule(MARK))
    team.do("create_evaluator", **rule(name))
    added = {
        "key": team.do("create_key", name=name, scopes=["traces:read"]),
        "invitation": team.do("create_invitation", email=email, role="viewer"),
        "backfill": team.do("create_backfill", evaluator=exact(MARK)),
    }
    team.do("set_operation_limit", origin=f"key:{added['key'].key_id}", daily_writes=5)
    team.do("set_model_price", **price(name))
    rule_id = f"00000000-0000-4000-8000-{number:012}"
    added["rule"] = team.do(
        "upsert_eval_sampling_rule", rule_id=rule_id, evaluator=exact(name), sampling_rate=1
    )
    # Rows that only a day's use, a judge or the sampler would make.
    version, owned = find_version(team.project, name, 1), {"project": team.project}
    subject = {"evaluator": version, "subject_kind": "SUBJECT_KIND_AGENT_RUN", "subject_ref": run_id(number)}
    sizes = dict.fromkeys(["request_bytes", "cut_characters", "redactions", "policy_revision"], 0)
    OperationUse(**owned, day=START, origin=f"key:{added['key'].key_id}", writes=1).save()
    PaidDay(**owned, day=START, evaluator=version, held=1, unbounded=1).save()
    times = {"admitted_at": START, "expires_at": START}
    PaidAttempt(**owned, **subject, **sizes, **times, state="lost", requested_by=name).save()
    stored_rule = SamplingRule.of(team.project).get(rule_id=rule_id)
    waiting = {"status": "waiting", "retry_reason": "budget_exceeded", "next_attempt_at": START}
    Job(**owned, **subject, **waiting, rule=stored_rule, work_id=name, created_at=START).save()
    for area in AREAS:
        area.add_rows(team, number)
    work()
    return added | add_review_rows(team, number)


def examples(team):
    """Fills the team's project, and gives each operation's arguments by its name."""
    added = add_rows(team, 1)
    version, run, viewer = exact(MARK), run_id(1), team.people["viewer"].email
    others = {name: given for area in AREAS for name, given in area.examples(team).items()}
    return (
        review_examples(team, added)
        | others
        | {
            "add_starter_evaluators": {},
            "cancel_backfill": {
                "backfill_id": str(team.do("create_backfill", evaluator=version).backfill_id)
            },
            "count_runs": {},
            "delete_eval_sampling_rule": {"rule_id": str(added["rule"].rule_id)},
            "export_traces": {},
            "get_content_policy": {},
            "get_evaluation_budget": {},
            "get_judge_status": {},
            "list_eval_sampling_rules": {},
            "list_evaluation_jobs": {"from": "2026-01-01T00:00:00Z", "to": "2026-02-01T00:00:00Z"},
            "list_evaluation_spending": {},
            "list_model_prices": {},
            "list_operation_limits": {},
            "list_operation_use": {},
            "list_paid_attempts": {},
            "set_content_policy": {"judge_transfer": {"allow": ["messages"], "redact": ["secret"]}},
            "set_evaluation_budget": {"daily_count_limit": 10, "spend_limit_usd": "2.50"},
            "set_model_price": price("another"),
            "set_operation_limit": {"origin": f"person:{viewer}", "daily_writes": 3},
            "upsert_eval_sampling_rule": {
                "rule_id": str(added["rule"].rule_id),
                "evaluator": version,
                "sampling_rate": 0.5,
            },
            "create_backfill": {"evaluator": version, "filter": {"run_ids": [run]}},
            "create_evaluator": rule("another"),
            "create_invitation": {"email": "new@example.com", "role": "reviewer"},
            "create_key": {"name": "Nightly", "scopes": ["evals:read"]},
            "evaluate_subject": {"evaluator": exact(f"{MARK}1"), "subject_ref": run},
            "get_backfill": {"backfill_id": str(added["backfill"].backfill_id)},
            "get_conversation": {"conversation_id": f"{MARK}/1"},
            "get_evaluator": version,
            "get_run": {"run_id": run},
            "list_audit_entries": {},
            "list_backfills": {},
            "list_conversations": {},
            "list_evaluation_results": {},
            "list_evaluator_versions": {"evaluator_id": MARK},
            "list_evaluators": {},
            "list_invitations": {},
            "list_keys": {},
            "list_members": {},
            "list_runs": {},
            "list_unmeasurable_subjects": {},
            "remove_member": {"email": viewer},
            "revoke_invitation": {"invitation_id": str(added["invitation"].invitation_id)},
            "revoke_key": {"key_id": str(added["key"].key_id)},
            "set_member_role": {"email": viewer, "role": "reviewer"},
        }
    )


def call(api, name, arguments, headers=None, **steering):
    """Sends an operation over REST. `steering` is `confirm_token` or `project_id`."""
    operation = OPERATIONS[name]
    fields = {key: value for key, value in arguments.items() if key not in path_fields(operation)}
    query, body = (fields | steering, "") if name in READS else (steering, json.dumps(fields))
    url = f"{plain_route(operation).format(**arguments)}?{urlencode(query)}"
    return api.client.generic(operation.method, url, body, "application/json", headers=headers)


def token_of(response):
    return response.json()["structuredContent"]["preview"]["confirm_token"]


def everything_stored(project):
    models = [model for model in apps.get_models() if hasattr(model, "across_projects")]
    tables = [
        *(model.of(project) for model in models),
        BackfillBatch.objects.filter(backfill__project=project),
    ]
    return {rows.model.__name__: list(rows.order_by("pk").values()) for rows in tables}

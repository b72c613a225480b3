"""One end user's words, taken through every feature that copies them, and a search for them afterwards."""

import json
import re
from pathlib import Path

import zstandard
from django.db import connection

from annotations.models import QueueItem
from evals.backfills.tasks import judge_batches
from evals.experiments.tasks import cost_bindings
from evals.models import BackfillBatch
from portal.runs.erasure.targets import Targets
from portal.runs.erasure.tasks import advance
from portal.runs.models import Erasure, TallyNote
from portal.runs.tallies.tasks import tally_oldest
from replays.executions.tasks import run_replays
from replays.models import Trial
from tests.portal.traces.spans import agent, asks, model, run_id, tool
from tests.support.judge_setup import let_runs_settle, open_for_judging, sample, sampling
from tests.support.provider import http_error, level
from tests.support.requests import do_as, exact, rubric, rule
from tests.support.team import work
from tests.support.trials import stored_replay

# In all that the person said, and in their ids. A bystander's runs hold the other word.
SECRET, KEPT = "quokka", "wombat"
USER, SESSION = f"{SECRET}@example.com", f"chat/{SECRET} 7"
THEIRS, BYSTANDERS = [1, 2], 3
CONVERSATION = "SUBJECT_KIND_CONVERSATION"
ZSTD = b"\x28\xb5\x2f\xfd"


def record_turn(team, trace, word, session=None, user=None):
    question, answer, given = f"Refund {word}", f"Done, {word}", {"order": word}
    own = {"session": session, "user": user, "attributes": {"metadata.note": word}, "name": f"help {word}"}
    inside = {"trace": trace, "parent": 1}
    team.record(
        agent(1, question, answer, trace=trace, at=trace * 1000, **own),
        model(2, [("user", question)], asks(("refund", given, "c1")), at=trace * 1000 + 1, **inside),
        tool(3, "refund", given, f"Paid {word}", call_id="c1", at=trace * 1000 + 3, **inside),
        model(4, [("user", question)], answer, at=trace * 1000 + 5, **inside),
    )


def record_people(team):
    record_turn(team, 1, SECRET, SESSION, USER)
    record_turn(team, 2, SECRET, SESSION)
    record_turn(team, BYSTANDERS, KEPT, f"chat-{KEPT}", f"{KEPT}@example.com")


def plant(team, provider):
    """Gives the ids of what it made."""
    open_for_judging(team)
    team.do("create_evaluator", **rule(value="Done"))
    team.do("upsert_eval_sampling_rule", **sampling("says_yes", filter={"user_id": USER}))
    record_people(team)
    let_runs_settle(team)
    sample(team)
    _score(team, provider)
    made = _review(team) | _collect(team) | _replay(team)
    conditions = [
        {"kind": "threshold", "metric": "evaluator:says_yes@1", "at_least": 0.5},
        {"kind": "write", "must": "never", "tool": "refund", "arguments": {"order": "none"}},
    ]
    team.do("create_gate", gate_id="release", conditions=conditions)
    candidates = [{"production": {}}, {"replay_id": made["replay_id"]}]
    made["decisions"] = [team.do("check_gate", gate_id="release", candidate=each) for each in candidates]
    while TallyNote.across_projects.exists():
        tally_oldest()
    return made


def _score(team, provider):
    whole = {"subject_kind": CONVERSATION, "subject_ref": SESSION}
    team.do("evaluate_subject", evaluator=exact(), **whole)
    team.do("evaluate_subject", evaluator=exact(), subject_ref=run_id(2))
    team.api.write("/evaluation/evaluate", {"evaluator": exact("helpful"), **whole})
    team.do("create_backfill", evaluator=exact())
    team.do("create_backfill", evaluator=exact(), subject_kind=CONVERSATION, filter={"session_id": SESSION})
    work()
    provider.answer = lambda body: http_error(400, message=f"Cannot judge {SECRET}")
    team.do("create_backfill", evaluator=exact("helpful"), filter={"run_ids": [run_id(1)]})
    while BackfillBatch.objects.filter(finished_at=None).exists():
        judge_batches(0)
    provider.answer = lambda body: level("yes")


def _review(team):
    questions = [*rubric()["questions"], {"metric_name": "why", "text": "Why?", "kind": "text"}]
    team.do("create_rubric", **rubric(questions=questions))
    asked = {"rubric": {"rubric_id": "quality", "version": 1}, "blind": False}
    queue = team.do("create_review_queue", name="Runs", **asked, fill={})
    standing = {"source": "standing", "filter": {"user_id": USER}}
    whole = team.do("create_review_queue", name="Chats", subject_kind=CONVERSATION, **asked, fill=standing)
    do_as(team, "reviewer", "lease_review_items", queue_id=whole.queue_id)
    item = QueueItem.of(team.project).get(subject_ref=run_id(1))
    said = {"answers": {"says_yes": "pass", "why": f"It said {SECRET}"}, "comment": f"About {SECRET}"}
    step = {"run_id": run_id(1), "position": 2}
    do_as(team, "reviewer", "submit_review", item_id=item.item_id, step=step, **said)
    judged = {"metric_name": "polite", "numeric_value": 1, "comment": f"Says {SECRET}"}
    do_as(team, "admin", "submit_annotation", subject_kind=CONVERSATION, subject_ref=SESSION, **judged)
    do_as(team, "admin", "submit_annotation", subject_ref=run_id(2), **judged)
    return {"queue_id": queue.queue_id, "item_id": item.item_id}


def _collect(team):
    frozen = freeze_chats(team)
    for form in ("csv", "jsonl"):
        exported = team.api.read("/evaluation/datasets/chats/export", version=1, format=form)["content"]
        team.do("import_dataset_cases", dataset_id=f"from-{form}", content=exported)
        team.do("freeze_dataset", dataset_id=f"from-{form}")
    start_experiment(team)
    work()
    cost_bindings()
    return {"frozen": frozen}


def freeze_chats(team):
    team.do("add_dataset_cases", dataset_id="chats", subject_kind=CONVERSATION)
    team.do("update_dataset_case", dataset_id="chats", case_id=SESSION, expected_output=f"Done, {SECRET}")
    return team.do("freeze_dataset", dataset_id="chats")


def start_experiment(team, dataset="chats", case=SESSION, first=1):
    expects = {"field": "run.output", "op": "contains", "value_from": "case.expected_output"}
    config = json.dumps({"aggregation": "all", "assertions": [expects]})
    team.do("create_evaluator", **rule("as_expected") | {"config_json": config})
    variants = [
        {"name": name, "runs": [{"case_id": case, "run_id": run_id(trace)}]}
        for name, trace in (("theirs", first), ("another", BYSTANDERS))
    ]
    team.do(
        "create_experiment",
        experiment_id="trial",
        dataset={"dataset_id": dataset, "version": 1},
        variants=variants,
        evaluators=[exact(), exact("as_expected")],
    )


def _replay(team):
    suite = {"dataset_id": "chats", "version": 1}
    replay = team.do("create_replay", suite=suite)
    while Trial.across_projects.filter(finished_at=None).exists():
        run_replays(0)
    pulled = team.api.read("/replays/suites/files", **suite)
    team.do("upload_suite", suite_id="uploaded", scenes=pulled["scenes"], tools=pulled["tools"])
    team.do("create_replay", suite={"suite_id": "uploaded", "version": 1}, name="Waiting")
    reported = stored_replay(team, {f"refund-{SECRET}-1": [[("refund", {"order": SECRET})]]})
    reported.tests.update(trace_ids=[run_id(1)])
    work()
    return {"replay_id": replay.replay_id, "reported_id": reported.replay_id}


def finish_erasures():
    for erasure in Erasure.across_projects.filter(finished_at=None):
        targets = Targets(erasure)
        while advance(targets):
            pass


def columns_holding(word):
    """As `table.column`, from every table and through any compression. The word may be a pattern."""
    found = set()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names(cursor):
            cursor.execute(f'SELECT * FROM "{table}"')
            names = [column[0] for column in cursor.description]
            for row in cursor.fetchall():
                found |= {
                    f"{table}.{name}" for name, value in zip(names, row, strict=True) if _holds(value, word)
                }
    return found


def _holds(value, word):
    data = bytes(value) if isinstance(value, bytes | memoryview) else str(value).encode()
    if ZSTD in data[:5]:
        data = zstandard.decompress(data[data.index(ZSTD) :])
    return re.search(word.encode(), data.lower())


def files_holding(word):
    if connection.vendor != "sqlite":
        return []
    database = Path(connection.settings_dict["NAME"])
    files = list(database.parent.glob(f"{database.name}*"))
    assert files
    return [file.name for file in files if word.encode() in file.read_bytes().lower()]

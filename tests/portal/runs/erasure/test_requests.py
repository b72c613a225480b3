import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection
from django.utils import timezone

from annotations.models import QueueItem
from evals.backfills import tasks as backfill_tasks
from evals.datasets.cases import case_hash
from evals.evaluators.queries import find_version
from evals.models import BackfillBatch, DatasetItem, DraftCase, Job, PaidAttempt, Result
from evals.results.erasers import ResultEraser
from evals.results.storage import Requester, score_subjects, store_outcomes
from evals.results.subjects import find_subject
from evals.scoring.kinds import SubjectKind
from portal.core.models import AppendOnlyError, AuditEntry, Membership, Receipt
from portal.runs import tasks
from portal.runs.erasure import selection
from portal.runs.erasure import tasks as erasure_tasks
from portal.runs.erasure.erasers import AuditEntryEraser
from portal.runs.models import SearchEntry, StoredFragment, StoredRun
from replayproof.cli.formatters import describe_preview
from replayproof.common.refusals import Refusal
from replays.models import SuiteScene
from tests.portal.runs.erasure.planted_data import (
    BYSTANDERS,
    CONVERSATION,
    SECRET,
    SESSION,
    USER,
    columns_holding,
    files_holding,
    finish_erasures,
    freeze_chats,
    record_people,
    record_turn,
    start_experiment,
)
from tests.portal.traces.spans import agent, run_id, span
from tests.support.judge_setup import let_runs_settle, open_for_judging, sample, sampling
from tests.support.pages import confirmed, link, words
from tests.support.requests import do_as, exact, rubric, rule
from tests.support.team import refusal, work

pytestmark = pytest.mark.django_db
committing = pytest.mark.django_db(transaction=True)

WHY = {"reason": "Ticket 41"}
FIRST = {"run_id": run_id(1), **WHY}


def erased(team):
    return sorted(int(row.run_id) for row in StoredRun.of(team.project).exclude(erased_at=None))


def test_only_an_admin_or_a_key_with_the_scope_can_erase(team):
    record_people(team)
    others = [team.api_with("traces:write", "traces:read", "evals:write"), team.session("reviewer")]
    assert [api.send("/erasures/run", FIRST).status_code for api in others] == [403, 403]
    assert "Erase this run" not in words(team.browser("reviewer").get(f"/p/support/runs/{run_id(1)}/"))
    team.api_with("traces:erase").write("/erasures/run", FIRST)
    assert erased(team) == [1]


def test_an_admin_erases_a_run_from_its_page(team):
    record_people(team)
    browser, page = team.browser(), f"/p/support/runs/{run_id(1)}/"
    form = link(browser.get(page), "Erase this run")
    assert "It leaves 1 other turn in the same conversations" in words(browser.post(form, FIRST))
    assert "Not finished" in words(browser.get(confirmed(browser, form, FIRST).url))
    for address in (page, f"{page}?view=steps", f"{page}?revision=1"):
        assert "Reason: Ticket 41" in words(browser.get(address))
    turns = words(browser.get("/p/support/conversation/", {"id": SESSION}))
    assert "Reason: Ticket 41" in turns
    assert turns.count(f"Refund {SECRET}") == 1


def test_a_user_takes_turns_that_name_nobody_and_other_peoples_only_if_asked(team, outsiders):
    for each in (team, outsiders):
        record_people(each)
    record_turn(team, 4, "colleague", SESSION, "colleague")
    assert (
        "1 other turn "
        in team.api.preview("/erasures/user", {"user_id": USER, **WHY})["details"]["effects"][-1]
    )
    team.do("erase_user", user_id=USER, **WHY)
    assert (erased(team), erased(outsiders)) == ([1, 2], [])
    record_turn(team, 5, SECRET, SESSION, USER)
    team.do("erase_user", user_id=USER, whole_conversations=True, **WHY)
    assert erased(team) == [1, 2, 4, 5]


def test_an_unknown_id_and_a_reason_that_holds_the_id_are_refused(team):
    record_people(team)
    assert refusal(team.api.send("/erasures/user", {"user_id": "nobody", **WHY})) == (404, "not_found")
    team.do("import_dataset_cases", dataset_id="cases", content="case_id,input,role\n7,Hello,guest\n")
    for name in ("7", "guest"):
        assert refusal(team.api.send("/erasures/run", {"run_id": name, **WHY})) == (404, "not_found")
    for spelling in (USER, USER.capitalize()):
        named = {"user_id": USER, "reason": f"{spelling} asked"}
        assert refusal(team.api.send("/erasures/user", named)) == (400, "invalid_argument")


def test_a_preview_that_runs_out_of_time_says_so(team, monkeypatch):
    record_people(team)
    monkeypatch.setattr(selection, "COUNTING_SECONDS", -1)
    details = team.api.preview("/erasures/user", {"user_id": USER, **WHY})["details"]
    assert (details["will_erase"], details["counted_everything"]) == ({"runs": 2}, False)
    assert "What will go, at least:\n  runs: 2" in describe_preview(details)


def test_a_tombstone_takes_no_spans_and_is_never_scored_queued_or_copied(team):
    team.do("create_evaluator", **rule())
    team.do("upsert_eval_sampling_rule", **sampling("says_yes"))
    team.do("create_rubric", **rubric())
    record_people(team)
    team.do("create_backfill", evaluator=exact())
    team.do("erase_run", **FIRST)

    assert team.record(span(9, trace=1)).reasons == ["The run was erased, and takes no more spans."]
    let_runs_settle(team)
    sample(team)
    for model in (StoredFragment, SearchEntry, Result):
        assert not model._default_manager.filter(run__run_id=run_id(1)).exists()
    assert not Job.of(team.project).filter(subject_ref=run_id(1)).exists()
    asked = {"name": "Queue", "rubric": {"rubric_id": "quality", "version": 1}, "fill": {}}
    for kind, intact in ((SubjectKind.RUN, 2), (CONVERSATION, 1)):
        assert team.do("create_review_queue", **asked, subject_kind=kind).added == intact
        assert team.do("add_dataset_cases", dataset_id="cases", subject_kind=kind).added == intact
    api, named = team.api, {"evaluator": exact(), "subject_ref": run_id(1)}
    for response in (
        api.get(f"/runs/{run_id(1)}"),
        api.send("/evaluation/evaluate", named),
        api.send("/evaluation/evaluate", named | {"subject_kind": CONVERSATION, "subject_ref": SESSION}),
        api.send("/evaluation/datasets/cases/cases", {"filter": {"run_ids": [run_id(1)]}}),
    ):
        assert refusal(response) == (410, "erased")
        assert "UTC. Reason: Ticket 41" in response.json()["error"]["message"]


def test_a_reviewer_is_not_handed_an_erased_item_and_cannot_reopen_one(team):
    record_people(team)
    team.do("create_rubric", **rubric())
    queue = team.do("create_review_queue", name="Q", rubric={"rubric_id": "quality", "version": 1}, fill={})
    item = QueueItem.of(team.project).get(subject_ref=run_id(1))
    do_as(team, "reviewer", "submit_review", item_id=item.item_id, answers={"says_yes": "pass"})
    do_as(team, "reviewer", "lease_review_items", queue_id=queue.queue_id, count=5)
    team.do("erase_conversation", conversation_id=SESSION, **WHY)

    leased = do_as(team, "reviewer", "lease_review_items", queue_id=queue.queue_id, count=5)
    assert [each.subject_ref for each in leased.items] == [run_id(3)]
    page = words(team.browser().get(f"/p/support/queues/{queue.queue_id}/"))
    assert "Settled 1 of 2" in page
    assert "No message was recorded" not in page
    with pytest.raises(Refusal, match="Ticket 41"):
        do_as(team, "reviewer", "undo_review", item_id=item.item_id)
    with pytest.raises(Refusal, match="2 erased"):
        team.do("add_reviewed_dataset_cases", dataset_id="cases", queue_id=queue.queue_id)


def test_a_session_that_comes_back_can_be_scored_and_erased_again(team):
    team.do("create_evaluator", **rule())
    for trace in (1, 2):
        record_turn(team, trace, SECRET, SESSION)
        scored = team.do(
            "evaluate_subject", evaluator=exact(), subject_kind=CONVERSATION, subject_ref=SESSION
        )
        assert not scored.reused
        team.do("erase_conversation", conversation_id=SESSION, **WHY)
    assert refusal(team.api.get(f"/conversations/{SESSION}")) == (410, "erased")
    assert [each["stale"] for each in team.api.read("/evaluation/results")["results"]] == [False, False]


@committing
def test_a_short_id_erases_nothing_that_merely_resembles_it(team):
    record_turn(team, 1, SECRET, "7", "7")
    team.do("import_dataset_cases", dataset_id="cases", content="case_id,input\n7,Order 7\n")
    team.do("create_evaluator", **rule())
    backfill = team.do("create_backfill", evaluator=exact(), filter={"user_id": "7", "q": "7"})
    team.do("erase_user", user_id="7", reason="Ticket 77")
    finish_erasures()
    assert team.api.read("/evaluation/datasets/cases/cases")["cases"][0]["input"] == "Order 7"
    kept = team.api.read(f"/evaluation/backfills/{backfill.backfill_id}")["filter"]
    assert (kept["q"], kept["user_id"][:7]) == ("7", "erased-")


@committing
def test_a_case_goes_only_if_it_is_about_the_person_and_else_loses_at_most_the_id(team, monkeypatch):
    monkeypatch.setattr(selection, "COUNTING_SECONDS", 3600)
    user, order = USER, "12345678"
    record_turn(team, 1, SECRET, "12", user)
    record_turn(team, 2, SECRET, order, user)
    team.record(agent(1, "Hi", "Yes", user="ben", trace=3, attributes={"metadata.order": order}))
    team.do("add_dataset_cases", dataset_id="chats", subject_kind=CONVERSATION, filter={"session_id": "12"})
    theirs = {
        "12": (f"Refund {SECRET}", {}),
        user: ("Hello", {}),
        "t1": ("Hello", {"customer": {"id": user}}),
        "t2": ("Hello", {"email": user}),
        "t3": ("Hello", {"session_id": "12"}),
        "t4": ("Hello", {"from_run": run_id(1)}),
    }
    whole = {
        order: (f"Where is my parcel {order}?", {"order": order, "order_no": int(order)}),
        "w1": ("As in chat 12", {"test": "12", "user_id": "12", "cc": f"x.{user}"}),
    }
    mentions = {
        "m": (
            f'{{"to":"{user.title()}", "é": 1}}',
            {"cc": f"Ben, {user}", "user_id": "ben", "session_id": "12"},
        )
    }
    lines = [
        json.dumps({"case_id": name, "input": text, "expected_output": f"Yes: {text}", "attributes": given})
        for name, (text, given) in (theirs | whole | mentions).items()
    ]
    team.do("import_dataset_cases", dataset_id="cases", content="\n".join(lines))
    team.do("freeze_dataset", dataset_id="cases")
    team.do("create_replay", suite={"dataset_id": "cases", "version": 1})
    team.do("create_evaluator", **rule())
    start_experiment(team, "cases", "m", BYSTANDERS)
    backfill_tasks.score_batches(0)
    backfill_tasks.score_batches(0)
    assert "evals_result.checks" in columns_holding(SECRET)
    report = team.api.read("/evaluation/experiments/trial")["variants"]

    asked = {"user_id": user, **WHY}
    details = team.api.preview("/erasures/user", asked)["details"]
    named = details["cases_and_scenes"]
    assert {loss: each["count"] for loss, each in named.items()} == {
        "cases that are erased whole": 13,
        "cases that lose only the id": 2,
        "scenes that are erased whole": 6,
        "scenes that lose only the id": 1,
    }
    assert named["cases that lose only the id"]["first"] == [
        "m in the draft of cases",
        "m in cases version 1",
    ]
    assert "  12 in the draft of chats\n" in describe_preview(details)
    assert "  and 8 more\n" in describe_preview(details)
    assert "m in cases version 1" in words(team.browser().post("/p/support/settings/erase-user/", asked))
    unread = team.api_with("traces:erase", "traces:read").preview("/erasures/user", asked)["details"]
    assert unread["cases_and_scenes"]["cases that are erased whole"] == {"count": 13, "first": []}
    team.do("erase_user", **asked)
    finish_erasures()

    whole["m"] = ('{"to":"X", "é": 1}', {"cc": "Ben, X", "user_id": "ben", "session_id": "X"})
    for model in (DraftCase, DatasetItem):
        cases = model.of(team.project).filter(erasure=None)
        left = {case.case_id: [case.input, case.expected_output, case.attributes] for case in cases}
        assert json.loads(re.sub("erased-[0-9a-f]+", "X", json.dumps(left))) == {
            name: [text, f"Yes: {text}", given] for name, (text, given) in whole.items()
        }
        assert all(case.content_hash == case_hash(case) for case in cases)
    scenes = [json.dumps(scene.files).lower() for scene in SuiteScene.of(team.project)]
    assert (len(scenes), sum(user in files for files in scenes)) == (3, 0)
    assert team.api.read("/evaluation/experiments/trial")["variants"] == report
    assert "evals_result.checks" not in columns_holding(SECRET)


@committing
def test_a_members_record_stays_whole_when_an_end_user_has_the_same_address(team):
    team.browser()
    address = Membership.of(team.project).get(role="admin").user.email
    record_turn(team, 1, SECRET, user=address)
    team.do("set_member_role", email=address, role="admin")
    team.do("create_rubric", **rubric())
    asked = {"name": "Q", "rubric": {"rubric_id": "quality", "version": 1}, "reviewers": [address]}
    team.api.write("/review/queues", asked)
    kept = [
        AuditEntry.of(team.project).values("pk", "summary", "before", "after"),
        Receipt.of(team.project).values("pk", "body"),
    ]
    before = [list(rows) for rows in kept]
    assert all(address in str(rows) for rows in before)
    team.do("create_evaluator", **rule())
    team.do("create_backfill", evaluator=exact(), filter={"user_id": address})
    team.do("erase_user", user_id=address, **WHY)
    finish_erasures()
    assert all(row in now.all() for rows, now in zip(before, kept, strict=True) for row in rows)
    assert address not in str(AuditEntry.of(team.project).get(operation="create_backfill").after)


def test_a_session_that_comes_back_is_sampled_again(team):
    team.do("create_evaluator", **rule())
    team.do("upsert_eval_sampling_rule", **sampling("says_yes", subject_kind=CONVERSATION))
    for trace in (1, 2):
        record_turn(team, trace, SECRET, SESSION)
        let_runs_settle(team)
        sample(team)
        assert Result.of(team.project).count() == trace
        team.do("erase_conversation", conversation_id=SESSION, **WHY)


@committing
def test_a_repeated_write_whose_receipt_was_erased_is_not_applied_again(team):
    record_people(team)
    team.do("create_evaluator", **rule())
    route, body = "/evaluation/evaluate", {"evaluator": exact(), "subject_ref": run_id(1)}
    token = team.api.preview(route, body)["confirm_token"]
    team.api.send(route, body, token=token)
    team.do("erase_run", **FIRST)
    finish_erasures()
    assert "This write was applied" in team.api.send(route, body, token=token).json()["error"]["message"]


@committing
def test_a_large_erasure_goes_in_batches_and_resumes_after_a_crash(team, monkeypatch):
    monkeypatch.setattr(erasure_tasks, "RUNS_A_BATCH", 2)
    for trace in range(1, 6):
        record_turn(team, trace, SECRET, user=USER)
    work()
    begun = team.do("erase_user", user_id=USER, **WHY)
    assert (begun.working_on, begun.erased) == ("runs", {"runs": 2})
    with monkeypatch.context() as crashing, pytest.raises(ZeroDivisionError):
        crashing.setattr(AuditEntryEraser, "holds", lambda *given: 1 / 0)
        finish_erasures()
    route = f"/erasures/{begun.erasure_id}/status"
    stuck = team.api.read(route)
    assert (stuck["status"], stuck["working_on"]) == ("running", "audit entries")
    finish_erasures()
    assert (team.api.read(route)["status"], team.api.read(route)["erased"]) == ("done", {"runs": 5})
    assert (columns_holding(SECRET), files_holding(SECRET)) == (set(), [])


@committing
def test_it_is_not_done_while_a_reader_keeps_old_pages_in_the_log(team):
    record_people(team)
    if connection.vendor == "sqlite":
        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM runs_storedrun").fetchall()
            team.do("erase_run", **FIRST)
            finish_erasures()
            assert team.api.read("/erasures")["erasures"][0]["working_on"] == "the database's log"
    else:
        team.do("erase_run", **FIRST)
    finish_erasures()
    assert team.api.read("/erasures")["erasures"][0]["status"] == "done"


def test_an_indexer_that_read_the_run_before_does_not_bring_its_words_back(team, monkeypatch):
    record_turn(team, 1, SECRET)
    terms = tasks.run_terms

    def erase_meanwhile(run):
        team.do("erase_run", **FIRST)
        return terms(run)

    monkeypatch.setattr(tasks, "run_terms", erase_meanwhile)
    tasks.index_runs()
    assert (erased(team), SearchEntry.objects.count()) == ([1], 0)


def test_a_scorer_that_read_the_run_before_stores_nothing(team):
    record_turn(team, 1, SECRET)
    team.do("create_evaluator", **rule())
    version = find_version(team.project, "says_yes", 1)
    subjects = [find_subject(team.project, SubjectKind.RUN, run_id(1))]
    outcomes = score_subjects(version, subjects)
    team.do("erase_run", **FIRST)
    store_outcomes(version, subjects, outcomes, Requester("operator", "Tests"))
    assert not Result.of(team.project).exists()


@committing
def test_a_scorer_that_read_a_case_before_does_not_quote_it_on_anothers_run(team, monkeypatch):
    record_people(team)
    team.do("create_evaluator", **rule())
    freeze_chats(team)
    start_experiment(team)
    scoring = backfill_tasks.score_in_background

    def erase_meanwhile(version, subjects):
        outcomes = scoring(version, subjects)
        if any(subject.expected for subject in subjects):
            team.do("erase_user", user_id=USER, reason="Ticket 41")
            finish_erasures()
        return outcomes

    monkeypatch.setattr(backfill_tasks, "score_in_background", erase_meanwhile)
    backfill_tasks.score_batches(0)
    assert erased(team) == [1, 2]
    assert columns_holding(SECRET) == set()

    BackfillBatch.objects.update(leased_until=timezone.now())
    backfill_tasks.score_batches(0)
    assert not BackfillBatch.objects.filter(finished_at=None).exists()
    assert columns_holding(SECRET) == set()


@committing
def test_a_judges_answer_that_comes_after_the_erasure_is_paid_for_and_not_stored(team, provider):
    open_for_judging(team)
    record_people(team)
    api, body = (
        team.api,
        {"evaluator": exact("helpful"), "subject_kind": CONVERSATION, "subject_ref": SESSION},
    )

    def ask():
        with closing(connection):
            return api.confirm("/evaluation/evaluate", body)

    provider.hold()
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        provider.wait_for(1)
        team.do("erase_user", user_id=USER, **WHY)
        finish_erasures()
        provider.release()
    assert refusal(asking.result()) == (410, "erased")
    assert PaidAttempt.of(team.project).get().state == "answered"
    assert (Result.of(team.project).count(), columns_holding(SECRET)) == (0, set())


def test_an_eraser_can_change_only_the_columns_that_it_declares(team):
    with pytest.raises(AppendOnlyError):
        ResultEraser().redact(Result.of(team.project), numeric_value=1)
    with pytest.raises(AppendOnlyError):
        ResultEraser().delete(Result.of(team.project))

"""An id goes however short it is and however it is written, and what only resembles it stays."""

import json
import re
from urllib.parse import quote, quote_plus

import pytest
from django.contrib.sessions.models import Session

from annotations.models import Queue, QueueItem
from evals.models import Backfill, DatasetItem, GateDecision, SamplingRule, Variant
from portal.core.models import AuditEntry, Receipt
from portal.runs.erasure.selection import ErasureRequest
from portal.runs.erasure.targets import CONVERSATION, USER, Targets, fingerprint
from portal.runs.filters import RunSelection, filter_runs
from portal.runs.models import Erasure
from tests.portal.runs.erasure.planted_data import CONVERSATION as WHOLE
from tests.portal.runs.erasure.planted_data import columns_holding, finish_erasures, record_turn
from tests.portal.traces.spans import agent, run_id
from tests.support.judge_setup import sampling
from tests.support.requests import do_as, exact, rubric, rule
from tests.support.team import refusal, work

pytestmark = pytest.mark.django_db
committing = pytest.mark.django_db(transaction=True)

SESSION = 'chat/é "9"+🙂'


def looking_for(team, users=(), conversations=()):
    targets = Targets(Erasure(pk=1, project=team.project))
    targets.add(USER, users)
    targets.add(CONVERSATION, conversations)
    return targets


def marked(value):
    return json.loads(re.sub(r"erased-[0-9a-f]{24}1", "X", json.dumps(value)))


def test_every_spelling_of_an_id_is_replaced_and_the_rest_of_the_text_stays(team):
    targets = looking_for(team, ["u42", "7", "josé", "ana@example.com"], [SESSION, "12", "a b"])
    once = quote_plus(SESSION)
    for given, wanted in [
        (f"Scored conversation {SESSION} with e@1.", "Scored conversation X with e@1."),
        (f"http://h/p/a/conversation/?id={once}&page=7", "http://h/p/a/conversation/?id=X&page=7"),
        (f"See /c/{quote(SESSION)}/turns, twice", "See /c/X/turns, twice"),
        (f"/c/{quote(SESSION, safe='').lower()}", "/c/X"),
        (f"/login/?next={quote_plus(f'/c/?id={once}')}", "/login/?next=%2Fc%2F%3Fid%3DX"),
        ("/conversation/?id=12", "/conversation/?id=X"),
        ("/conversation/?id=a+b", "/conversation/?id=X"),
        ("/runs/?user_id=7&version=7", "/runs/?user_id=X&version=7"),
        ("/users/7/orders/7", "/users/X/orders/7"),
        ("mailto:ana%40example.com", "mailto:X"),
        (json.dumps({"in": json.dumps({"s": SESSION})}), json.dumps({"in": '{"s": "X"}'})),
        ('{"user_id": "7", "version": 7}', '{"user_id": "X", "version": 7}'),
        (f"It sent {json.dumps(SESSION)} twice", 'It sent "X" twice'),
        ("Created the queue “Review u42” with 7 runs.", "Created the queue “Review X” with 7 runs."),
        (
            "a: attributes: release: 7, customer: 7, user id: 7",
            "a: attributes: release: 7, customer: X, user id: X",
        ),
        ("Production, customer = 7, release = 7", "Production, customer = X, release = 7"),
        ("never calls reset (with user “7” and times 7)", "never calls reset (with user “X” and times 7)"),
        ({"q": "refund U42"}, {"q": "X"}),
        ("U42, Ana@Example.com and ANA%40example.com", "X, X and X"),
        ({"user_id": "Ana@example.com"}, {"user_id": "X"}),
        ({"q": "José"}, {"q": "X"}),
        ("/runs/?user_id=jos%C3%A9", "/runs/?user_id=X"),
        (
            {"attributes": {"customerId": 7, "owner": "u42"}},
            {"attributes": {"customerId": "X", "owner": "X"}},
        ),
        ({"attributes": {"ana@example.com": True}}, {"attributes": {"X": True}}),
    ]:
        assert marked(targets.scrub(given)) == wanted


def test_what_only_resembles_an_id_stays(team):
    team.do("import_dataset_cases", dataset_id="e2e", content="case_id,input\n12,Hello\n")
    team.record(agent(1, "Hi", "Yes", user="ben", attributes={"metadata.member": "7", "metadata.app": "u42"}))
    order = {"metadata.order": "12345678", "metadata.tier": "default_user"}
    team.record(agent(1, "Hi", "Yes", user="Ana@example.com", session="S12", trace=2, attributes=order))
    work()
    targets = looking_for(
        team,
        ["u42", "7", "e2e", "12345678", "default_user", "ana@example.com", "session_id", "yes"],
        ["12", "s12"],
    )
    for value in [
        "Froze 7 cases as version 7 of e2e, at 7:12 and for $7.12.",
        "Removed the case 12 from the draft of e2e.",
        "u421, xu42, u42-b, diana@example.com, x.ana@example.com and ana@example.com.au",
        "/conversation/?id=s12+b&page=12",
        "/conversation/?id=7",
        {"version": 7, "tests": 12, "users": 7, "level": "7", "dataset_id": "u42", "case_id": "12"},
        {"session_id": "7", "user_id": "12", "conversation_id": "team u42", "q": "7"},
        {"attributes": {"release": "u42", "version": "7", "turn": 7, "user_count": 7, "model": "u42"}},
        # Another user's run has these, so they are no ids of the erased.
        {"attributes": {"member": "7", "app": "u42"}, "q": "yes"},
        {"attributes": {"order": 12345678, "tier": "default_user"}, "name": "Order 12345678"},
        "Production, tier = default_user",
        # Others go by these.
        {"name": "Ana@example.com, S12 and E2E", "q": "Ana@example.com", "user_id": "U42"},
        {"created_by": "ana@example.com", "reviewers": ["ana@example.com"]},
        {"arguments": {"sku": "u42", "amount": 7}},
    ]:
        assert targets.scrub(value) == value


@committing
@pytest.mark.parametrize(("user", "session"), [("u42", SESSION), ("7", "12")])
def test_no_table_keeps_a_short_or_encoded_id_and_no_filter_matches_more(team, user, session):
    theirs = {"metadata.kunde": user, "metadata.version": user, "metadata.task": "a"}
    team.record(agent(1, "Hi", "Yes", user=user, session=session, attributes=theirs))
    team.record(agent(1, "Hi", "Yes", user="ben", trace=2, attributes=theirs | {"metadata.kunde": "ben"}))
    team.do("create_evaluator", **rule())
    team.do("create_rubric", **rubric())
    team.do("upsert_eval_sampling_rule", **sampling("says_yes", filter={"user_id": user}))
    chosen = {"attributes": {"kunde": user, "version": user}}
    for number, wanted in enumerate(
        [chosen, {"attributes": {"customer": user}}, {"conversation_id": session}]
    ):
        body = {"evaluator": exact(), "filter": wanted}
        team.api.write("/evaluation/backfills", body, headers={"Idempotency-Key": f"{number}-user-{user}"})
    team.do("add_dataset_cases", dataset_id="chats", subject_kind=WHOLE, filter=chosen)
    team.do("update_dataset_case", dataset_id="chats", case_id=session, expected_label="good")
    variants = [{"name": f"Of user {user}", "filter": chosen}, {"name": "All", "filter": {}}]
    team.do(
        "create_experiment",
        experiment_id="e",
        case_attribute="kunde",
        variants=variants,
        evaluators=[exact()],
    )
    asked = {"rubric": {"rubric_id": "quality", "version": 1}, "subject_kind": WHOLE, "blind": False}
    team.do(
        "create_review_queue", name=f"User {user}", **asked, fill={"source": "standing", "filter": chosen}
    )
    team.do("fill_review_queue", queue_id=Queue.of(team.project).get().queue_id, filter=chosen)
    item = QueueItem.of(team.project).get()
    do_as(team, "reviewer", "submit_review", item_id=item.item_id, answers={"says_yes": "pass"})
    work()
    never = {"kind": "write", "must": "never", "tool": "reset", "arguments": {"user": user}, "unseen": True}
    team.do("create_gate", gate_id="release", conditions=[never])
    team.do("check_gate", gate_id="release", candidate={"production": chosen})
    visit = team.browser().session
    visit["_messages"] = json.dumps([["__json_message", 0, 25, f"Scored conversation {session}."]])
    visit.save()

    # As a value or a word, but not as the version that equals it, a number, or a part of a time or a hash.
    word = rf"(?<!version\": \")(?<!version: )(?<!version = )(?<=[\"\s=-]){user}(?=[\",\s]|$)(?! \w+\(s\))"
    ids = rf"\"{user}\"(?<!version\": \"{user}\")|\"{re.escape(session)}\"|chat(/|%2f)|(id=|case ){session}"
    ids += f"|{word}" if user == "u42" else rf"|(user|kunde|customer|user id)(-|:? | = | “){user}\b"
    assert {
        *(
            "core_auditentry.after",
            "core_receipt.body",
            "core_receipt.idempotency_key",
            "evals_backfill.filter",
        ),
        *("evals_variant.filter", "evals_samplingrule.filter", "annotations_queue.standing_filter"),
        *(
            "evals_gateversion.rules_json",
            "evals_gatedecision.zstd_file",
            "evals_gatedecision.candidate_title",
        ),
    } <= columns_holding(ids)
    team.do("erase_user", user_id=user, reason="Ticket 41")
    finish_erasures()

    # The other user's run has the same version.
    assert columns_holding(ids) <= {"runs_storedrun.attributes", "runs_storedfragment.data"}
    assert not DatasetItem.of(team.project).filter(case_id=user).exists()
    assert DatasetItem.of(team.project).filter(case_id="ben", erasure=None).exists()
    left = Session.objects.get(pk=visit.session_key).get_decoded()
    assert "_messages" not in left and "_auth_user_id" in left

    first = Backfill.of(team.project).earliest("pk").filter
    assert (first["attributes"]["version"], first["attributes"]["kunde"][:7]) == (user, "erased-")
    team.record(agent(1, "Back", "Yes", user=user, session=session, trace=3, attributes=theirs))
    stored = [
        *Backfill.of(team.project).order_by("pk").values_list("filter", flat=True)[:3],
        SamplingRule.of(team.project).get().filter,
        Variant.of(team.project).earliest("pk").filter,
        Queue.of(team.project).get().standing_filter,
    ]
    assert not any(filter_runs(team.operator, RunSelection.model_validate(each)).exists() for each in stored)
    assert GateDecision.of(team.project).get().file.decision
    assert AuditEntry.of(team.project).filter(summary="Created says_yes version 1.").exists()
    assert Receipt.of(team.project).get(operation="create_evaluator").body["version"] == 1


@pytest.mark.parametrize(("user", "cleared"), [("4711", "account turn"), ("7", "account")])
def test_a_repeat_finds_an_id_in_attributes_that_its_runs_have_lost(team, user, cleared):
    for trace, name in enumerate([user, "8"], 1):
        attributes = {"metadata.account": name, "metadata.turn": 1, "metadata.order": user}
        team.record(agent(1, "Hi", "Yes", user=name, trace=trace, attributes=attributes))
    team.do("erase_user", user_id=user, reason="Ticket 41")
    again = Erasure(project=team.project, fingerprint=fingerprint(team.project, user))
    left = (
        ErasureRequest(USER, user)
        .targets(again)
        .scrub({"attributes": dict.fromkeys(["account", "turn", "order", "version"], user)})
    )
    assert [name for name, value in left["attributes"].items() if value != user] == cleared.split()


def test_a_reason_that_holds_an_id_in_another_spelling_is_refused(team):
    record_turn(team, 1, "Hi", "chat-0001", "u42")
    record_turn(team, 2, "Hi", user="ana@example.com")
    for user, reason in [
        ("u42", "Asked (u42)."),
        ("u42", "See chat-0001"),
        ("ana@example.com", "?u=ana%40example.com"),
    ]:
        answer = team.api.send("/erasures/user", {"user_id": user, "reason": reason})
        assert refusal(answer) == (400, "invalid_argument")
    assert team.api.read(f"/runs/{run_id(1)}")


@committing
def test_a_write_whose_idempotency_key_held_the_id_is_not_applied_again(team):
    record_turn(team, 1, "Hi", user="u42")
    team.do("create_evaluator", **rule())
    write = {"route": "/evaluation/backfills", "body": {"evaluator": exact()}}
    first = team.api.write(**write, headers={"Idempotency-Key": "after_u42"})
    team.do("erase_user", user_id="u42", reason="Ticket 41")
    finish_erasures()
    assert not columns_holding("_u42")
    assert team.api.write(**write, headers={"Idempotency-Key": "after_u42"}) == first

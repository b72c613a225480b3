import pytest
from django.test import Client

from annotations.models import Judgment
from replayproof.common.refusals import Refusal
from tests.annotations.review_team import CONVERSATION, METRIC, Caller, pick
from tests.portal.traces.spans import feedback, run_id, span, tool, turn
from tests.support.requests import call, everything_stored, examples, token_of
from tests.support.team import Api, refusal

ROUTE = "/evaluation/annotations"
BODY = {"subject_kind": "SUBJECT_KIND_AGENT_RUN", "subject_ref": run_id(1), "metric_name": METRIC}
JUDGING = ["submit_annotation", "lease_review_items", "submit_review", "skip_review_item", "undo_review"]


def test_no_key_judges_even_an_admins_own_with_every_scope(review_team, team):
    requests, scopes = examples(team), team.new_key().scopes
    secret = review_team.admin.do("create_key", name="Mine", scopes=list(scopes))["key"]
    alone, signed_in = Client(), team.browser()
    for client in (alone, signed_in):
        client.defaults["HTTP_AUTHORIZATION"] = f"Bearer {secret}"
        assert Api(client).read(ROUTE)["annotations"]
        before = everything_stored(team.project)
        for name in JUDGING:
            token = token_of(call(review_team.admin.api, name, requests[name]))
            for steering in ({}, {"confirm_token": token}):
                answer = call(Api(client), name, requests[name], **steering)
                assert refusal(answer) == (403, "human_session_required"), name
        assert everything_stored(team.project) == before


def test_the_servers_operator_cannot_judge(team):
    requests = examples(team)
    for name in JUDGING:
        with pytest.raises(Refusal) as refused:
            team.do(name, **requests[name])
        assert refused.value.code == "human_session_required", name


def test_a_viewer_cannot_judge(review_team):
    review_team.runs("Yes.")
    assert review_team.viewer.refused("submit_annotation", **BODY, label="pass") == (403, "scope_missing")


def test_a_session_judges_with_its_csrf_token_and_gets_the_proof_page(review_team, team):
    review_team.runs("Yes.")
    client = Client(enforce_csrf_checks=True)
    client.force_login(team.people["reviewer"])
    api, body = Api(client), BODY | {"numeric_value": 0, "comment": "Too curt."}
    assert api.send(ROUTE, body).status_code == 403
    client.cookies["csrftoken"] = token = "a" * 32
    receipt = api.write(ROUTE, body, headers={"X-CSRFToken": token})

    annotation = receipt["annotation"]
    assert api.read(ROUTE)["annotations"] == [annotation]
    assert pick(annotation, "reviewer", "channel", "rubric") == (review_team.first.email, "api", None)
    assert pick(annotation, "numeric_value", "label", "comment") == (0, None, "Too curt.")
    assert pick(annotation, "run_revisions", "saw_scores", "saw_labels") == ({run_id(1): 1}, True, True)
    assert run_id(1) in receipt["proof_url"]
    assert Client().get(receipt["proof_url"]).status_code == 302


def test_a_judgment_needs_a_verdict_and_a_subject(review_team):
    assert "numeric_value or label" in review_team.first.told("submit_annotation", **BODY)
    assert review_team.first.refused("submit_annotation", **BODY, label="pass") == (404, "not_found")


def test_a_change_appends_a_revision_of_that_persons_metric_only(review_team, team):
    review_team.runs("Yes.")
    review_team.first.do("submit_annotation", **BODY, label="pass")
    review_team.first.do("submit_annotation", **BODY | {"metric_name": "polite"}, label="pass")
    review_team.second.do("submit_annotation", **BODY, label="pass")
    team.record(span(9, parent=1))
    review_team.first.do("submit_annotation", **BODY, label="fail")

    history = review_team.key.labels(history=True, reviewer=review_team.first.email, metric_name=METRIC)
    assert [pick(each, "label", "revision", "current", "run_revisions") for each in history] == [
        ("fail", 2, True, {run_id(1): 2}),
        ("pass", 1, False, {run_id(1): 1}),
    ]
    assert [each["revision"] for each in review_team.key.labels()] == [2, 1, 1]


def test_a_conversation_is_judged_at_the_revisions_of_all_its_runs(review_team):
    review_team.runs("Yes.", "No.", session="chat")
    about = BODY | {"subject_kind": CONVERSATION, "subject_ref": "chat"}
    annotation = review_team.first.do("submit_annotation", **about, label="pass")["annotation"]
    assert annotation["run_revisions"] == {run_id(1): 1, run_id(2): 1}
    assert review_team.key.labels(subject_ref="chat") == [annotation]
    assert review_team.key.labels(subject_ref=run_id(1)) == []


def test_a_review_records_its_rubric_what_was_read_and_the_step(review_team, team):
    team.record(*turn(1), tool(3, "refund", {}, "done", parent=1))
    queue = review_team.queue()
    item = review_team.item(queue)
    team.record(span(9, parent=1))
    seen = {"run_revisions": {run_id(1): 1}, "failure_tags": ["Unsafe action"] * 2}
    review_team.first.label(item, "fail", step={"run_id": run_id(1), "position": 1}, **seen)
    (label,) = review_team.key.labels(queue_id=queue)
    assert label["rubric"] == {"rubric_id": "quality", "version": 1}
    assert pick(label, "run_revisions", "failure_tags") == ({run_id(1): 1}, ["Unsafe action"])
    assert pick(label, "saw_scores", "saw_labels") == (False, False)
    assert label["step"]["name"] == "The person's message"

    review = {"item_id": item, "answers": {METRIC: "fail"}}
    for field, value in [
        ("run_revisions", {run_id(1): 3}),
        ("run_revisions", {run_id(2): 1}),
        ("step", {"run_id": run_id(1), "position": 99}),
        ("step", {"run_id": run_id(2), "position": 1}),
        ("failure_tags", ["Rude"]),
    ]:
        assert review_team.first.told("submit_review", **review, **{field: value}).startswith(f"{field}: ")


@pytest.mark.parametrize("metric", [METRIC, "user_feedback"])
def test_feedback_in_a_trace_is_no_human_judgment(review_team, team, metric):
    team.record(feedback(5, label="pass", score=1, metric=metric, parent=1))
    review_team.runs("Yes.")
    assert Caller(team.api).do("get_run", run_id=run_id(1))["feedback"]
    assert not Judgment.of(team.project).exists()
    (version,) = review_team.key.do("list_calibration", evaluator_id=METRIC, metric_name=metric)["versions"]
    assert not any(version["matrix"].values())

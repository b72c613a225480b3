import json

import pytest
from django.db.models import QuerySet

from annotations.models import Answer, Judgment
from evals.models import Result
from portal.core.registry.operation import OPERATIONS
from tests.annotations.review_team import CONVERSATION, METRIC, pick
from tests.portal.traces.spans import run_id
from tests.support.judge_setup import evaluation, open_for_judging
from tests.support.requests import READS, call, exact, examples, rule

HIDDEN = 7
SECRETS = {1: ("splendid", "pass", "A quokka wrote this."), 0.125: ("dreadful", "fail", "A wombat did.")}
VERDICTS = ("passed", "failed", "unmeasurable", "not_scored")
CELLS = ("both_pass", "judge_only", "human_only", "both_fail")


def rewrite(score):
    """Puts other secrets in the same rows, which the product itself cannot do."""
    level, label, comment = SECRETS[score]
    about = {"subject_ref": run_id(HIDDEN)}
    QuerySet(Result).filter(**about).update(numeric_value=score, level=level)
    others = QuerySet(Judgment).filter(**about, user__email__startswith="second")
    others.update(comment=comment, failure_tags=[comment])
    QuerySet(Answer).filter(judgment__in=others).update(label=label, numeric_value=label == "pass")


def every_request(team, queue):
    """Each operation's example, and then those that are aimed at the hidden run."""
    run, in_queue = {"subject_ref": run_id(HIDDEN)}, {"queue_id": queue}
    filters = [{"score": verdict, **by} for verdict in VERDICTS for by in ({}, {"scored_by": "helpful@1"})]
    return [
        *examples(team).items(),
        *((name, wanted) for name in ("list_runs", "list_conversations") for wanted in filters),
        *(("create_backfill", {"evaluator": exact(), "filter": wanted}) for wanted in filters),
        *(("list_evaluation_results", {"score": verdict}) for verdict in VERDICTS[:2]),
        *(("list_calibration_subjects", exact() | {"cell": cell}) for cell in CELLS),
        *((name, in_queue) for name in ("get_review_queue", "list_review_items", "lease_review_items")),
        ("list_calibration", {"evaluator_id": METRIC}),
        ("get_corrected_rate", exact()),
        ("get_run", {"run_id": run_id(HIDDEN)}),
        ("get_conversation", {"conversation_id": "chat"}),
        ("evaluate_subject", evaluation(HIDDEN)),
        ("list_annotations", run | {"history": True}),
        ("export_annotations", run | {"format": "jsonl"}),
        ("submit_annotation", run | {"metric_name": METRIC, "label": "pass"}),
    ]


def answers(person, requests):
    found = []
    for name, arguments in requests:
        body = call(person.api, name, arguments).json()
        if name not in READS and "error" not in body:
            body = body["structuredContent"]["preview"]["details"]
        found.append(json.dumps(body))
    return found


def telling(person, requests):
    """The operations whose answers depend on the secrets, and all that was answered."""
    seen = []
    for score in SECRETS:
        rewrite(score)
        seen.append(answers(person, requests))
    names = {name for (name, _), one, other in zip(requests, *seen, strict=True) if one != other}
    return names, "".join(seen[0] + seen[1])


@pytest.mark.slow
@pytest.mark.parametrize("role", ["first", "admin"])
def test_no_answer_depends_on_a_hidden_score_or_label_until_submitting(review_team, team, provider, role):
    person = getattr(review_team, role)
    review_team.runs("Yes.", start=HIDDEN, session="chat")
    open_for_judging(team)
    review_team.key.do("evaluate_subject", **evaluation(HIDDEN))
    everyone = [review_team.first.email, review_team.second.email, review_team.admin.email]
    queue = review_team.queue(
        reviewers_per_item=3, reviewers=everyone, adjudicators=[review_team.second.email]
    )
    item, requests, comment = review_team.item(queue, HIDDEN), every_request(team, queue), SECRETS[1][2]
    review_team.second.label(item, "pass", comment=comment)
    review_team.second.do(
        "submit_annotation", subject_ref=run_id(HIDDEN), metric_name=METRIC, label="pass", comment=comment
    )
    words = [word for level, _, said in SECRETS.values() for word in (level, said)] + ["0.125"]

    names, text = telling(person, requests)
    assert names == set()
    assert [word for word in words if word in text] == []

    person.label(item, "pass")
    aimed = requests[len(OPERATIONS) :]
    names, text = telling(person, [each for each in aimed if each[0] in READS])
    assert names >= {
        "export_annotations",
        "get_review_queue",
        "list_annotations",
        "list_calibration",
        "list_calibration_subjects",
        "list_conversations",
        "list_evaluation_results",
        "list_runs",
    }
    assert [word for word in words if word in text] == words


def test_a_blind_admin_cannot_have_the_item_scored_afresh(review_team):
    _, item = review_team.one_item(reviewers=[review_team.admin.email])
    review_team.runs("No.", start=2)

    def tried():
        return str(review_team.admin.api.preview("/evaluation/evaluators", rule())["details"])

    assert run_id(1) not in tried() and run_id(2) in tried() and "'hidden': 1" in tried()
    assert review_team.admin.refused("evaluate_subject", **evaluation(1, METRIC)) == (
        403,
        "blind_review_pending",
    )
    review_team.admin.label(item, "pass")
    assert run_id(1) in tried()
    assert review_team.admin.do("evaluate_subject", **evaluation(1, METRIC))["reused"]


def test_the_audit_log_does_not_say_which_score_filled_a_queue(review_team):
    review_team.runs("No.")
    queue = review_team.queue(fill={"filter": {"score": "failed"}})
    review_team.key.do("fill_review_queue", queue_id=queue, filter={"score": "failed"})
    log = str(review_team.admin.do("list_audit_entries"))
    assert "Weekly" in log and "failed" not in log


def test_only_those_who_may_be_given_the_item_are_blind(review_team):
    _, item = review_team.one_item(reviewers=[review_team.first.email, review_team.admin.email])
    assert all(caller.scores() for caller in (review_team.second, review_team.viewer, review_team.key))
    review_team.first.do("skip_review_item", item_id=item)
    assert not review_team.first.scores()
    review_team.admin.label(item, "pass")
    assert review_team.first.scores()


def test_a_queue_that_is_not_blind_hides_nothing_and_its_labels_say_so(review_team):
    _, item = review_team.one_item(blind=False, reviewers_per_item=2)
    review_team.first.label(item, "pass")
    assert review_team.second.scores()
    assert pick(review_team.second.labels()[0], "saw_scores", "saw_labels") == (True, True)


@pytest.mark.parametrize(
    "queued, shown",
    [({"fill": {"filter": {"run_ids": [run_id(1)]}}}, {run_id(2)}), ({"subject_kind": CONVERSATION}, set())],
)
def test_a_run_and_its_conversation_hide_each_others_scores(review_team, team, queued, shown):
    review_team.runs("Yes.", "No.", session="chat")
    whole = {"evaluator": exact(), "subject_kind": CONVERSATION, "subject_ref": "chat"}
    team.do("evaluate_subject", **whole)
    review_team.queue(reviewers=[review_team.admin.email], **queued)
    assert {each["provenance"]["subject_ref"] for each in review_team.admin.scores()} == shown
    assert review_team.admin.refused("evaluate_subject", **whole) == (403, "blind_review_pending")
    assert call(review_team.admin.api, "evaluate_subject", evaluation(2, METRIC)).status_code == (
        200 if shown else 403
    )


def test_another_queue_does_not_give_the_label_away(review_team):
    earlier, item = review_team.one_item(blind=False)
    review_team.second.label(item, "fail", failure_tags=["Wrong answer"])
    review_team.queue()
    (listed,) = review_team.first.do("list_review_items", queue_id=earlier)["items"]
    assert pick(listed, "status", "final") == (None, None)
    report = review_team.first.do("get_review_queue", queue_id=earlier)
    assert pick(report, "hidden_labels", "failure_tags") == (1, [])


def test_an_adjudicator_sees_the_labels_but_no_score_until_deciding(review_team):
    _, item = review_team.one_item(reviewers_per_item=2, adjudicators=[review_team.admin.email])
    review_team.first.label(item, "pass")
    review_team.second.label(item, "fail")
    assert (len(review_team.admin.labels()), review_team.admin.scores()) == (2, [])
    review_team.admin.label(item, "fail", task="adjudicate")
    assert review_team.admin.scores()
    assert pick(review_team.key.labels()[0], "saw_scores", "saw_labels") == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["revise", "undo", "give back", "skip"])
@pytest.mark.parametrize("look", [None, "scores", "labels"])
def test_a_correction_is_blind_unless_the_person_looked_first(review_team, way, look):
    queue, item = review_team.one_item(reviewers_per_item=2)
    review_team.second.label(item, "pass")
    review_team.first.label(item, "fail")
    assert look is None or getattr(review_team.first, look)()
    if way != "revise":
        review_team.first.do("undo_review", item_id=item)
    if way == "skip":
        review_team.first.do("skip_review_item", item_id=item)
    if way in ("give back", "skip"):
        assert review_team.first.lease(queue, 0, include_skipped=True) == []
        assert review_team.first.lease(queue) == [item]
    review_team.first.label(item, "pass")
    assert pick(review_team.key.labels()[0], "saw_scores", "saw_labels") == (bool(look), bool(look))


def test_an_item_that_an_undo_reopens_is_not_blind_for_those_who_could_look(review_team):
    _, item = review_team.one_item()
    review_team.first.label(item, "pass")
    assert review_team.second.scores()
    review_team.first.do("undo_review", item_id=item)
    review_team.first.do("skip_review_item", item_id=item)
    review_team.second.label(item, "pass")
    assert review_team.key.labels()[0]["saw_scores"]

"""What the review page's script is told, and what is stored for someone who cannot tell."""

import json

from annotations.models import QueueItem, Task
from annotations.queues.assignments import State, set_assignment_state
from portal.core.actors import Channel, person_actor
from portal.core.models import Membership
from tests.annotations.review_team import METRIC, pick
from tests.portal.traces.spans import turn
from tests.support.requests import rubric


def step(caller, queue, **sent):
    return caller.api.client.post(f"/p/support/queues/{queue}/review/", {"step": json.dumps(sent)})


def test_cannot_tell_keeps_text_and_gives_no_verdict(review_team):
    questions = [
        {"metric_name": "good", "text": "Good?"},
        {"metric_name": "why", "text": "Why?", "kind": "text"},
    ]
    review_team.admin.do("create_rubric", **rubric("full", questions=questions))
    queue, item = review_team.one_item(rubric_id="full")
    review_team.first.do(
        "submit_review", item_id=item, cannot_tell=True, answers={"why": "pass"}, comment="Cut off"
    )
    columns = "metric_name", "text", "label", "numeric_value", "cannot_tell", "comment"
    assert sorted(pick(each, *columns) for each in review_team.key.labels()) == [
        ("good", None, None, None, True, "Cut off"),
        ("why", "pass", None, None, True, "Cut off"),
    ]
    assert review_team.outcome(queue) == ("unclear", {})
    review_team.first.do("undo_review", item_id=item)
    stored = step(review_team.first, queue, action="fetch").json()["stored"][item]
    assert (stored["saved"], stored["withdrawn"]["answers"]) == (None, {"why": "pass"})


def test_the_history_holds_every_earlier_item_in_order(review_team):
    review_team.team.record(*(span for number in range(1, 106) for span in turn(number)))
    queue = review_team.queue(fill={"count": 105})
    member = Membership.of(review_team.team.project).get(user__email=review_team.first.email)
    actor = person_actor(member, Channel.PORTAL, "http://testserver")
    items = list(QueueItem.of(review_team.team.project).order_by("-pk"))
    for item in items:
        set_assignment_state(actor, item, Task.REVIEW, State.SKIPPED)
    told = step(review_team.first, queue, action="fetch", with_history=True).json()
    assert (told["done"], told["history"]) == (105, [str(item.item_id) for item in items])


def test_one_person_s_page_stores_nothing_for_another_who_has_signed_in_since(review_team):
    queue, item = review_team.one_item()
    label = {"action": "submit", "arguments": {"item_id": item, "answers": {METRIC: "pass"}}}
    answer = step(review_team.second, queue, person=str(review_team.team.people["reviewer"].pk), **label)
    assert (answer.status_code, answer.json()["error"]["code"]) == (403, "signed_out")
    assert review_team.key.labels() == []


def test_an_item_says_how_many_labels_another_blind_queue_hides(review_team):
    queue, item = review_team.one_item(blind=False, reviewers_per_item=2)
    review_team.second.label(item, "fail", comment="telltale")
    review_team.queue(reviewers=[review_team.first.email])
    (shown,) = step(review_team.first, queue, action="fetch").json()["items"]
    assert "1 label of this item is hidden" in shown["html"] and "telltale" not in shown["html"]

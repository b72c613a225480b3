import pytest
from allauth.account.models import EmailAddress

from tests.annotations.review_team import METRIC
from tests.support.pages import words
from tests.support.requests import call


def stranded(desk, queue):
    return desk.key.do("get_review_queue", queue_id=queue)["stranded"]


def effects(caller, name, /, **arguments):
    return " ".join(
        call(caller.api, name, arguments).json()["structuredContent"]["preview"]["details"]["effects"]
    )


def pair(desk, named=True):
    """Two of two, and the first has labelled both items."""
    desk.runs("Yes.", "No.")
    queue = desk.queue(reviewers_per_item=2, reviewers=[desk.first.email, desk.second.email] if named else [])
    for number in (1, 2):
        desk.first.label(desk.item(queue, number), "pass")
    return queue


@pytest.mark.parametrize("named", [True, False])
def test_a_skip_strands_an_item_until_an_adjudicator_decides_it(desk, team, named):
    queue = pair(desk, named)
    item = desk.item(queue)
    assert (stranded(desk, queue), desk.admin.lease(queue, task="adjudicate")) == (0, [])
    desk.second.do("skip_review_item", item_id=item)
    assert stranded(desk, queue) == 1
    page = words(team.browser().get(f"/p/support/queues/{queue}/"))
    assert "1 item is stranded" in page and "Decide 1 unsettled" in page
    assert desk.admin.lease(queue, 5, task="adjudicate") == [item]
    desk.admin.label(item, "fail", task="adjudicate")
    assert (stranded(desk, queue), desk.outcome(queue)) == (0, ("adjudicated", {METRIC: "fail"}))


@pytest.mark.parametrize("change", [{}, {"role": "viewer"}])
def test_removing_or_demoting_a_reviewer_warns_and_the_labels_can_settle_the_items(desk, change):
    queue, name = pair(desk), "set_member_role" if change else "remove_member"
    assert "cannot be finished" not in effects(desk.admin, name, email=desk.first.email, **change)
    assert "2 item(s) of the queue “Weekly”" in effects(desk.admin, name, email=desk.second.email, **change)
    desk.admin.do(name, email=desk.second.email, **change)
    assert "2 item(s)" in effects(desk.key, "update_review_queue", queue_id=queue, name="Renamed")

    settling = {"queue_id": queue, "settle_stranded": True, "reviewers": [desk.first.email]}
    assert "Settles 2 stranded" in effects(desk.key, "update_review_queue", **settling)
    assert desk.key.do("update_review_queue", **settling)["stranded"] == 0
    assert desk.outcome(queue) == ("agreed", {METRIC: "pass"})
    desk.first.label(desk.item(queue), "fail")
    assert desk.outcome(queue) == ("agreed", {METRIC: "fail"})


def test_naming_another_reviewer_frees_them_and_an_item_with_no_label_is_never_settled(desk):
    desk.runs("Yes.")
    queue = desk.queue(reviewers=[desk.first.email])
    desk.first.do("skip_review_item", item_id=desk.item(queue))
    assert desk.key.do("update_review_queue", queue_id=queue, settle_stranded=True)["stranded"] == 1
    both = [desk.first.email, desk.second.email]
    assert desk.key.do("update_review_queue", queue_id=queue, reviewers=both)["stranded"] == 0


def test_a_dispute_with_no_adjudicator_left_is_stranded(desk):
    third = desk.person("third")
    queue, item = desk.one_item(reviewers_per_item=2, adjudicators=[third.email])
    desk.first.label(item, "pass")
    desk.second.label(item, "fail")
    assert stranded(desk, queue) == 0
    third.do("skip_review_item", item_id=item, task="adjudicate")
    assert stranded(desk, queue) == 1


def test_a_reviewer_whose_role_waits_for_verification_strands_their_items(desk):
    queue = pair(desk)
    EmailAddress.objects.filter(email=desk.second.email).delete()
    assert stranded(desk, queue) == 2

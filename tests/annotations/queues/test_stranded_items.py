import pytest
from allauth.account.models import EmailAddress

from tests.annotations.review_team import METRIC
from tests.support.pages import words
from tests.support.requests import call


def stranded(review_team, queue):
    return review_team.key.do("get_review_queue", queue_id=queue)["stranded"]


def effects(caller, name, /, **arguments):
    return " ".join(
        call(caller.api, name, arguments).json()["structuredContent"]["preview"]["details"]["effects"]
    )


def pair(review_team, named=True):
    """Two of two, and the first has labelled both items."""
    review_team.runs("Yes.", "No.")
    queue = review_team.queue(
        reviewers_per_item=2, reviewers=[review_team.first.email, review_team.second.email] if named else []
    )
    for number in (1, 2):
        review_team.first.label(review_team.item(queue, number), "pass")
    return queue


@pytest.mark.parametrize("named", [True, False])
def test_a_skip_strands_an_item_until_an_adjudicator_decides_it(review_team, team, named):
    queue = pair(review_team, named)
    item = review_team.item(queue)
    assert (stranded(review_team, queue), review_team.admin.lease(queue, task="adjudicate")) == (0, [])
    review_team.second.do("skip_review_item", item_id=item)
    assert stranded(review_team, queue) == 1
    page = words(team.browser().get(f"/p/support/queues/{queue}/"))
    assert "1 item is stranded" in page and "Decide 1 unsettled" in page
    assert review_team.admin.lease(queue, 5, task="adjudicate") == [item]
    review_team.admin.label(item, "fail", task="adjudicate")
    assert (stranded(review_team, queue), review_team.outcome(queue)) == (
        0,
        ("adjudicated", {METRIC: "fail"}),
    )


@pytest.mark.parametrize("change", [{}, {"role": "viewer"}])
def test_removing_or_demoting_a_reviewer_warns_and_the_labels_can_settle_the_items(review_team, change):
    queue, name = pair(review_team), "set_member_role" if change else "remove_member"
    assert "cannot be finished" not in effects(
        review_team.admin, name, email=review_team.first.email, **change
    )
    assert "2 items of the queue “Weekly”" in effects(
        review_team.admin, name, email=review_team.second.email, **change
    )
    review_team.admin.do(name, email=review_team.second.email, **change)
    assert "2 items" in effects(review_team.key, "update_review_queue", queue_id=queue, name="Renamed")

    settling = {"queue_id": queue, "settle_stranded": True, "reviewers": [review_team.first.email]}
    assert "Settles 2 stranded" in effects(review_team.key, "update_review_queue", **settling)
    assert review_team.key.do("update_review_queue", **settling)["stranded"] == 0
    assert review_team.outcome(queue) == ("agreed", {METRIC: "pass"})
    review_team.first.label(review_team.item(queue), "fail")
    assert review_team.outcome(queue) == ("agreed", {METRIC: "fail"})


def test_naming_another_reviewer_frees_them_and_an_item_with_no_label_is_never_settled(review_team):
    review_team.runs("Yes.")
    queue = review_team.queue(reviewers=[review_team.first.email])
    review_team.first.do("skip_review_item", item_id=review_team.item(queue))
    assert review_team.key.do("update_review_queue", queue_id=queue, settle_stranded=True)["stranded"] == 1
    both = [review_team.first.email, review_team.second.email]
    assert review_team.key.do("update_review_queue", queue_id=queue, reviewers=both)["stranded"] == 0


def test_a_dispute_with_no_adjudicator_left_is_stranded(review_team):
    third = review_team.person("third")
    queue, item = review_team.one_item(reviewers_per_item=2, adjudicators=[third.email])
    review_team.first.label(item, "pass")
    review_team.second.label(item, "fail")
    assert stranded(review_team, queue) == 0
    third.do("skip_review_item", item_id=item, task="adjudicate")
    assert stranded(review_team, queue) == 1


def test_a_reviewer_whose_role_waits_for_verification_strands_their_items(review_team):
    queue = pair(review_team)
    EmailAddress.objects.filter(email=review_team.second.email).delete()
    assert stranded(review_team, queue) == 2

from collections import Counter

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.annotations.review_team import METRIC, pick
from tests.support.requests import call, token_of
from tests.support.rivals import at_once

TAKEN = (409, "item_taken")


@pytest.mark.django_db(transaction=True)
def test_rivals_never_duplicate_work_or_exceed_the_quota(review_team):
    review_team.runs(*["Yes."] * 8)
    queue = review_team.queue(reviewers_per_item=2)

    def review(person):
        done = []
        while held := person.lease(queue, 2):
            done += [person.label(item, "pass")["item_id"] for item in held]
        return done

    done = at_once(
        review, [review_team.admin, review_team.first, review_team.second, review_team.person("third")]
    )
    assert all(len(set(each)) == len(each) for each in done)
    assert list(Counter(item for each in done for item in each).values()) == [2] * 8
    assert len(review_team.key.labels(history=True)) == 16


@pytest.mark.django_db(transaction=True)
def test_of_rivals_with_no_lease_only_the_quota_gets_in(review_team):
    _, item = review_team.one_item(reviewers_per_item=2)
    review = {"item_id": item, "answers": {METRIC: "pass"}}
    people = [review_team.admin, review_team.first, review_team.second, review_team.person("third")]
    tokens = {person: token_of(call(person.api, "submit_review", review)) for person in people}
    answers = at_once(lambda who: call(who.api, "submit_review", review, confirm_token=tokens[who]), people)
    assert sorted(answer.status_code for answer in answers) == [200, 200, 409, 409]
    assert len(review_team.key.labels(history=True)) == 2


def test_a_lease_is_renewed_by_asking_again_and_returns_when_abandoned(clock, review_team):
    queue, item = review_team.one_item()
    for _ in range(2):
        assert review_team.first.lease(queue) == [item]
        clock.advance(minutes=4)
        assert review_team.second.lease(queue) == []
    assert review_team.second.refused("submit_review", item_id=item, cannot_tell=True) == TAKEN
    clock.advance(minutes=1)
    assert review_team.second.lease(queue) == [item]
    assert review_team.first.refused("submit_review", item_id=item, cannot_tell=True) == TAKEN
    assert review_team.first.lease(queue) == []


def test_a_late_label_counts_if_nobody_took_the_item(clock, review_team):
    queue, item = review_team.one_item()
    review_team.first.lease(queue)
    clock.advance(hours=1)
    review_team.first.label(item, "pass")
    assert review_team.outcome(queue) == ("agreed", {METRIC: "pass"})


def test_asking_for_none_gives_the_items_back(review_team):
    queue, item = review_team.one_item()
    assert (review_team.first.lease(queue), review_team.first.lease(queue, 0)) == ([item], [])
    assert review_team.second.lease(queue) == [item]


def test_a_skipped_item_goes_to_others_and_comes_back_when_asked(review_team):
    queue, item = review_team.one_item()
    review_team.first.lease(queue)
    review_team.first.do("skip_review_item", item_id=item)
    leased = review_team.first.do("lease_review_items", queue_id=queue)
    assert pick(leased, "items", "left", "submitted", "skipped") == ([], 0, 0, 1)
    assert review_team.second.lease(queue) == [item]
    assert review_team.first.refused("undo_review", item_id=item) == TAKEN
    review_team.second.lease(queue, 0)
    assert review_team.first.lease(queue, include_skipped=True) == [item]
    assert review_team.key.labels(history=True) == []


def test_undo_reopens_the_item_for_that_person_and_keeps_the_history(review_team):
    queue, item = review_team.one_item()
    assert review_team.first.refused("undo_review", item_id=item) == (409, "nothing_to_undo")
    review_team.first.label(item, "pass")
    assert review_team.first.refused("skip_review_item", item_id=item) == (409, "already_submitted")
    review_team.first.do("undo_review", item_id=item)
    assert (review_team.outcome(queue), review_team.key.labels(), review_team.second.lease(queue)) == (
        ("open", {}),
        [],
        [],
    )
    review_team.first.label(item, "fail")
    assert [
        pick(each, "revision", "label", "withdrawn") for each in review_team.key.labels(history=True)
    ] == [
        (3, "fail", False),
        (2, None, True),
        (1, "pass", False),
    ]


def test_cannot_tell_takes_a_place_and_disagrees_with_nobody(review_team):
    queue, item = review_team.one_item(reviewers_per_item=2)
    for person in (review_team.first, review_team.second):
        person.do("submit_review", item_id=item, cannot_tell=True)
    assert review_team.outcome(queue) == ("unclear", {})
    assert pick(review_team.key.labels()[0], "cannot_tell", "numeric_value", "label") == (True, None, None)
    review_team.second.label(item, "fail")
    assert review_team.outcome(queue) == ("agreed", {METRIC: "fail"})


def test_an_adjudicator_decides_for_good_and_the_originals_stay(review_team):
    queue, item = review_team.one_item(reviewers_per_item=2)
    deciding = {"item_id": item, "task": "adjudicate", "answers": {METRIC: "fail"}}
    review_team.first.label(item, "pass")
    assert review_team.admin.refused("submit_review", **deciding) == TAKEN
    review_team.second.label(item, "fail")
    (disputed,) = review_team.admin.do("list_review_items", queue_id=queue, status="disputed")["items"]
    assert review_team.admin.lease(queue, task="adjudicate") == [disputed["item_id"]]
    assert review_team.person("other", "admin").refused("submit_review", **deciding) == TAKEN
    assert review_team.first.refused("submit_review", **deciding) == (403, "not_assigned")
    review_team.admin.do("submit_review", **deciding)

    assert review_team.outcome(queue) == ("adjudicated", {METRIC: "fail"})
    assert [pick(each, "reviewer", "task", "label") for each in review_team.key.labels()] == [
        (review_team.admin.email, "adjudicate", "fail"),
        (review_team.second.email, "review", "fail"),
        (review_team.first.email, "review", "pass"),
    ]
    final = (409, "item_adjudicated")
    assert review_team.admin.refused("submit_review", **deciding) == final
    assert review_team.first.refused("submit_review", item_id=item, cannot_tell=True) == final
    assert review_team.first.refused("undo_review", item_id=item) == final


def test_queries_do_not_grow_with_a_blind_queues_items_or_labels(review_team):
    queue, counts = review_team.queue(reviewers_per_item=2), []
    for start, size in ((1, 2), (3, 10)):
        review_team.runs(*["Yes."] * size, start=start)
        review_team.key.do("fill_review_queue", queue_id=queue)
        for item in review_team.second.lease(queue, 5):
            review_team.second.label(item, "pass")
        review_team.first.lease(queue, 0)
        with CaptureQueriesContext(connection) as queries:
            assert len(review_team.first.lease(queue, 5)) == min(size, 5)
            for name in ("list_review_items", "get_review_queue"):
                review_team.first.do(name, queue_id=queue)
            review_team.first.scores()
            review_team.second.labels()
            review_team.first.do("list_calibration", evaluator_id=METRIC)
        counts.append(len(queries))
    assert counts[0] == counts[1]

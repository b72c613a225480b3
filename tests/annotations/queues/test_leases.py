from collections import Counter

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.annotations.review_team import METRIC, pick
from tests.support.requests import call, token_of
from tests.support.rivals import at_once

TAKEN = (409, "item_taken")


@pytest.mark.django_db(transaction=True)
def test_rivals_never_duplicate_work_or_exceed_the_quota(desk):
    desk.runs(*["Yes."] * 8)
    queue = desk.queue(reviewers_per_item=2)

    def review(person):
        done = []
        while held := person.lease(queue, 2):
            done += [person.label(item, "pass")["item_id"] for item in held]
        return done

    done = at_once(review, [desk.admin, desk.first, desk.second, desk.person("third")])
    assert all(len(set(each)) == len(each) for each in done)
    assert list(Counter(item for each in done for item in each).values()) == [2] * 8
    assert len(desk.key.labels(history=True)) == 16


@pytest.mark.django_db(transaction=True)
def test_of_rivals_with_no_lease_only_the_quota_gets_in(desk):
    _, item = desk.one_item(reviewers_per_item=2)
    review = {"item_id": item, "answers": {METRIC: "pass"}}
    people = [desk.admin, desk.first, desk.second, desk.person("third")]
    tokens = {person: token_of(call(person.api, "submit_review", review)) for person in people}
    answers = at_once(lambda who: call(who.api, "submit_review", review, confirm_token=tokens[who]), people)
    assert sorted(answer.status_code for answer in answers) == [200, 200, 409, 409]
    assert len(desk.key.labels(history=True)) == 2


def test_a_lease_is_renewed_by_asking_again_and_returns_when_abandoned(clock, desk):
    queue, item = desk.one_item()
    for _ in range(2):
        assert desk.first.lease(queue) == [item]
        clock.advance(minutes=4)
        assert desk.second.lease(queue) == []
    assert desk.second.refused("submit_review", item_id=item, cannot_tell=True) == TAKEN
    clock.advance(minutes=1)
    assert desk.second.lease(queue) == [item]
    assert desk.first.refused("submit_review", item_id=item, cannot_tell=True) == TAKEN
    assert desk.first.lease(queue) == []


def test_a_late_label_counts_if_nobody_took_the_item(clock, desk):
    queue, item = desk.one_item()
    desk.first.lease(queue)
    clock.advance(hours=1)
    desk.first.label(item, "pass")
    assert desk.outcome(queue) == ("agreed", {METRIC: "pass"})


def test_asking_for_none_gives_the_items_back(desk):
    queue, item = desk.one_item()
    assert (desk.first.lease(queue), desk.first.lease(queue, 0)) == ([item], [])
    assert desk.second.lease(queue) == [item]


def test_a_skipped_item_goes_to_others_and_comes_back_when_asked(desk):
    queue, item = desk.one_item()
    desk.first.lease(queue)
    desk.first.do("skip_review_item", item_id=item)
    leased = desk.first.do("lease_review_items", queue_id=queue)
    assert pick(leased, "items", "left", "submitted", "skipped") == ([], 0, 0, 1)
    assert desk.second.lease(queue) == [item]
    assert desk.first.refused("undo_review", item_id=item) == TAKEN
    desk.second.lease(queue, 0)
    assert desk.first.lease(queue, include_skipped=True) == [item]
    assert desk.key.labels(history=True) == []


def test_undo_reopens_the_item_for_that_person_and_keeps_the_history(desk):
    queue, item = desk.one_item()
    assert desk.first.refused("undo_review", item_id=item) == (409, "nothing_to_undo")
    desk.first.label(item, "pass")
    assert desk.first.refused("skip_review_item", item_id=item) == (409, "already_submitted")
    desk.first.do("undo_review", item_id=item)
    assert (desk.outcome(queue), desk.key.labels(), desk.second.lease(queue)) == (("open", {}), [], [])
    desk.first.label(item, "fail")
    assert [pick(each, "revision", "label", "withdrawn") for each in desk.key.labels(history=True)] == [
        (3, "fail", False),
        (2, None, True),
        (1, "pass", False),
    ]


def test_cannot_tell_takes_a_place_and_disagrees_with_nobody(desk):
    queue, item = desk.one_item(reviewers_per_item=2)
    for person in (desk.first, desk.second):
        person.do("submit_review", item_id=item, cannot_tell=True)
    assert desk.outcome(queue) == ("unclear", {})
    assert pick(desk.key.labels()[0], "cannot_tell", "numeric_value", "label") == (True, None, None)
    desk.second.label(item, "fail")
    assert desk.outcome(queue) == ("agreed", {METRIC: "fail"})


def test_an_adjudicator_decides_for_good_and_the_originals_stay(desk):
    queue, item = desk.one_item(reviewers_per_item=2)
    deciding = {"item_id": item, "task": "adjudicate", "answers": {METRIC: "fail"}}
    desk.first.label(item, "pass")
    assert desk.admin.refused("submit_review", **deciding) == TAKEN
    desk.second.label(item, "fail")
    (disputed,) = desk.admin.do("list_review_items", queue_id=queue, status="disputed")["items"]
    assert desk.admin.lease(queue, task="adjudicate") == [disputed["item_id"]]
    assert desk.person("other", "admin").refused("submit_review", **deciding) == TAKEN
    assert desk.first.refused("submit_review", **deciding) == (403, "not_assigned")
    desk.admin.do("submit_review", **deciding)

    assert desk.outcome(queue) == ("adjudicated", {METRIC: "fail"})
    assert [pick(each, "reviewer", "task", "label") for each in desk.key.labels()] == [
        (desk.admin.email, "adjudicate", "fail"),
        (desk.second.email, "review", "fail"),
        (desk.first.email, "review", "pass"),
    ]
    final = (409, "item_adjudicated")
    assert desk.admin.refused("submit_review", **deciding) == final
    assert desk.first.refused("submit_review", item_id=item, cannot_tell=True) == final
    assert desk.first.refused("undo_review", item_id=item) == final


def test_queries_do_not_grow_with_a_blind_queues_items_or_labels(desk):
    queue, counts = desk.queue(reviewers_per_item=2), []
    for start, size in ((1, 2), (3, 10)):
        desk.runs(*["Yes."] * size, start=start)
        desk.key.do("fill_review_queue", queue_id=queue)
        for item in desk.second.lease(queue, 5):
            desk.second.label(item, "pass")
        desk.first.lease(queue, 0)
        with CaptureQueriesContext(connection) as queries:
            assert len(desk.first.lease(queue, 5)) == min(size, 5)
            for name in ("list_review_items", "get_review_queue"):
                desk.first.do(name, queue_id=queue)
            desk.first.scores()
            desk.second.labels()
            desk.first.do("list_calibration", evaluator_id=METRIC)
        counts.append(len(queries))
    assert counts[0] == counts[1]

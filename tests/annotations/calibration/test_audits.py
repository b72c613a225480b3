import random

import pytest
from pytest import approx

from annotations.models import QueueItem
from tests.annotations.review_team import METRIC, pick
from tests.portal.traces.spans import run_id
from tests.support.requests import do_as, exact


def audit(review_team, **settings):
    return review_team.key.do("create_audit_queue", evaluator=exact(), **settings)["queue_id"]


def rate(review_team, **query):
    return review_team.key.do("get_corrected_rate", **exact(), **query)


def label_all(review_team, items, answer):
    for item in items:
        do_as(review_team.team, "reviewer", "submit_review", item_id=item, answers={METRIC: answer})


def blind_label(review_team):
    return QueueItem.of(review_team.team.project).get().blind_final.get(METRIC)


@pytest.mark.slow
def test_the_corrected_rate_is_the_reference_value_of_ppi(review_team, monkeypatch):
    """ppi-python 0.2.3 gives 0.758306 for these counts."""
    review_team.runs(*["Yes."] * 40, *["No."] * 10, *["Yes."] * 850, *["No."] * 150)
    monkeypatch.setattr(random.SystemRandom, "sample", lambda _, found, count: sorted(found)[:count])
    queue = audit(review_team)
    items = [item["item_id"] for _, item in sorted(review_team.items(queue).items())]
    label_all(review_team, items[:34] + items[40:42], "pass")
    label_all(review_team, items[34:40] + items[42:], "fail")

    found = rate(review_team)
    assert pick(found, "status", "labels", "awaiting", "left_out") == ("ready", 50, 0, 0)
    assert pick(found["raw"], "value", "count") == (approx(890 / 1050), 1050)
    low, high = found["corrected"]["interval"]
    assert low < found["corrected"]["value"] == approx(0.758306, abs=1e-6) and high > 0.758306
    assert found["more_labels"] > rate(review_team, width=0.15)["more_labels"] > 0
    assert rate(review_team, width=high - low + 0.001)["more_labels"] == 0


def test_too_few_labels_say_so_and_only_the_audits_own_count(review_team):
    review_team.runs(*["Yes."] * 21)
    assert pick(rate(review_team), "status", "raw", "corrected") == ("no_audit", None, None)
    picked = review_team.items(review_team.queue(fill={"source": "random"}))
    label_all(review_team, [item["item_id"] for item in picked.values()], "fail")
    queue = audit(review_team)
    review_team.second.do("submit_annotation", subject_ref=run_id(1), metric_name=METRIC, label="fail")
    unclear, last, *items = (item["item_id"] for item in review_team.items(queue).values())
    label_all(review_team, items, "pass")
    review_team.first.do("submit_review", item_id=unclear, cannot_tell=True)

    found = rate(review_team)
    assert pick(found, "status", "corrected", "more_labels") == ("too_few_labels", None, None)
    assert pick(found, "labels", "awaiting", "left_out") == (19, 1, 1)
    assert "needs 20" in found["explanation"]
    label_all(review_team, [last], "pass")
    assert rate(review_team)["corrected"]["value"] == 1


def test_an_audit_is_blind_and_samples_only_what_was_judged_by_then(review_team):
    assert review_team.key.refused("create_audit_queue", evaluator=exact()) == (409, "nothing_to_audit")
    review_team.runs("No.", "Yes.", "No.")
    queue = audit(review_team, count=1, **{"from": "2026-01-01T00:00:00.002Z"})
    review_team.runs("Yes.", start=4)
    for fill in ({}, {"source": "standing"}, {"source": "random", "filter": {"score": "failed"}}):
        assert review_team.key.refused("fill_review_queue", queue_id=queue, **fill) == (
            409,
            "audit_needs_random_sample",
        )
    review_team.key.do("fill_review_queue", queue_id=queue, source="random")
    assert (review_team.numbers(queue), len(review_team.first.scores())) == ({2, 3}, 2)
    assert pick(rate(review_team)["raw"], "value", "count") == (0.5, 2)
    review_team.key.do("update_review_queue", queue_id=queue, close=True)
    audit(review_team)
    assert pick(rate(review_team, queue_id=queue), "awaiting", "left_out") == (0, 2)
    assert rate(review_team)["raw"]["count"] == 4


def test_the_last_blind_label_stands_whatever_is_done_after_seeing_the_score(review_team):
    review_team.runs("Yes.")
    queue = audit(review_team)
    item = review_team.item(queue)
    review_team.first.label(item, "pass")
    review_team.first.do("undo_review", item_id=item)
    assert rate(review_team)["labels"] == 0
    review_team.first.label(item, "fail")
    review_team.first.scores()
    review_team.first.do("undo_review", item_id=item)
    assert (blind_label(review_team), rate(review_team)["labels"]) == ("fail", 1)
    review_team.first.label(item, "pass")
    assert (blind_label(review_team), review_team.outcome(queue)[1]) == ("fail", {METRIC: "pass"})


def test_a_blind_adjudication_enters_the_rate(review_team):
    review_team.runs("Yes.")
    item = review_team.item(audit(review_team, reviewers_per_item=2))
    review_team.first.label(item, "pass")
    review_team.second.label(item, "fail")
    assert pick(rate(review_team), "labels", "awaiting") == (0, 1)
    review_team.admin.label(item, "fail", task="adjudicate")
    assert (blind_label(review_team), rate(review_team)["labels"]) == ("fail", 1)


def test_a_dispute_that_came_of_seeing_the_score_does_not_move_the_rate(review_team):
    review_team.runs("Yes.")
    item = review_team.item(audit(review_team, reviewers_per_item=2))
    review_team.first.label(item, "fail")
    review_team.second.label(item, "fail")
    review_team.first.scores()
    review_team.first.label(item, "pass")
    review_team.admin.label(item, "pass", task="adjudicate")
    assert blind_label(review_team) == "fail"

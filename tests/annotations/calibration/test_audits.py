import random

import pytest
from pytest import approx

from annotations.models import QueueItem
from tests.annotations.review_team import METRIC, pick
from tests.portal.traces.spans import run_id
from tests.support.requests import do_as, exact


def audit(desk, **settings):
    return desk.key.do("create_audit_queue", evaluator=exact(), **settings)["queue_id"]


def rate(desk, **query):
    return desk.key.do("get_corrected_rate", **exact(), **query)


def label_all(desk, items, answer):
    for item in items:
        do_as(desk.team, "reviewer", "submit_review", item_id=item, answers={METRIC: answer})


def blind_label(desk):
    return QueueItem.of(desk.team.project).get().blind_final.get(METRIC)


@pytest.mark.slow
def test_the_corrected_rate_is_the_reference_value_of_ppi(desk, monkeypatch):
    """ppi-python 0.2.3 gives 0.758306 for these counts."""
    desk.runs(*["Yes."] * 40, *["No."] * 10, *["Yes."] * 850, *["No."] * 150)
    monkeypatch.setattr(random.SystemRandom, "sample", lambda _, found, count: sorted(found)[:count])
    queue = audit(desk)
    items = [item["item_id"] for _, item in sorted(desk.items(queue).items())]
    label_all(desk, items[:34] + items[40:42], "pass")
    label_all(desk, items[34:40] + items[42:], "fail")

    found = rate(desk)
    assert pick(found, "status", "labels", "awaiting", "left_out") == ("ready", 50, 0, 0)
    assert pick(found["raw"], "value", "count") == (approx(890 / 1050), 1050)
    low, high = found["corrected"]["interval"]
    assert low < found["corrected"]["value"] == approx(0.758306, abs=1e-6) and high > 0.758306
    assert found["more_labels"] > rate(desk, width=0.15)["more_labels"] > 0
    assert rate(desk, width=high - low + 0.001)["more_labels"] == 0


def test_too_few_labels_say_so_and_only_the_audits_own_count(desk):
    desk.runs(*["Yes."] * 21)
    assert pick(rate(desk), "status", "raw", "corrected") == ("no_audit", None, None)
    picked = desk.items(desk.queue(fill={"source": "random"}))
    label_all(desk, [item["item_id"] for item in picked.values()], "fail")
    queue = audit(desk)
    desk.second.do("submit_annotation", subject_ref=run_id(1), metric_name=METRIC, label="fail")
    unclear, last, *items = (item["item_id"] for item in desk.items(queue).values())
    label_all(desk, items, "pass")
    desk.first.do("submit_review", item_id=unclear, cannot_tell=True)

    found = rate(desk)
    assert pick(found, "status", "corrected", "more_labels") == ("too_few_labels", None, None)
    assert pick(found, "labels", "awaiting", "left_out") == (19, 1, 1)
    assert "needs 20" in found["explanation"]
    label_all(desk, [last], "pass")
    assert rate(desk)["corrected"]["value"] == 1


def test_an_audit_is_blind_and_samples_only_what_was_judged_by_then(desk):
    assert desk.key.refused("create_audit_queue", evaluator=exact()) == (409, "nothing_to_audit")
    desk.runs("No.", "Yes.", "No.")
    queue = audit(desk, count=1, **{"from": "2026-01-01T00:00:00.002Z"})
    desk.runs("Yes.", start=4)
    for fill in ({}, {"source": "standing"}, {"source": "random", "filter": {"score": "failed"}}):
        assert desk.key.refused("fill_review_queue", queue_id=queue, **fill) == (
            409,
            "audit_needs_random_sample",
        )
    desk.key.do("fill_review_queue", queue_id=queue, source="random")
    assert (desk.numbers(queue), len(desk.first.scores())) == ({2, 3}, 2)
    assert pick(rate(desk)["raw"], "value", "count") == (0.5, 2)
    desk.key.do("update_review_queue", queue_id=queue, close=True)
    audit(desk)
    assert pick(rate(desk, queue_id=queue), "awaiting", "left_out") == (0, 2)
    assert rate(desk)["raw"]["count"] == 4


def test_the_last_blind_label_stands_whatever_is_done_after_seeing_the_score(desk):
    desk.runs("Yes.")
    queue = audit(desk)
    item = desk.item(queue)
    desk.first.label(item, "pass")
    desk.first.do("undo_review", item_id=item)
    assert rate(desk)["labels"] == 0
    desk.first.label(item, "fail")
    desk.first.scores()
    desk.first.do("undo_review", item_id=item)
    assert (blind_label(desk), rate(desk)["labels"]) == ("fail", 1)
    desk.first.label(item, "pass")
    assert (blind_label(desk), desk.outcome(queue)[1]) == ("fail", {METRIC: "pass"})


def test_a_blind_adjudication_enters_the_rate(desk):
    desk.runs("Yes.")
    item = desk.item(audit(desk, reviewers_per_item=2))
    desk.first.label(item, "pass")
    desk.second.label(item, "fail")
    assert pick(rate(desk), "labels", "awaiting") == (0, 1)
    desk.admin.label(item, "fail", task="adjudicate")
    assert (blind_label(desk), rate(desk)["labels"]) == ("fail", 1)


def test_a_dispute_that_came_of_seeing_the_score_does_not_move_the_rate(desk):
    desk.runs("Yes.")
    item = desk.item(audit(desk, reviewers_per_item=2))
    desk.first.label(item, "fail")
    desk.second.label(item, "fail")
    desk.first.scores()
    desk.first.label(item, "pass")
    desk.admin.label(item, "pass", task="adjudicate")
    assert blind_label(desk) == "fail"

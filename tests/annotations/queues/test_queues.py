import pytest

from annotations.queues import tasks
from portal.core.background import SWEEPS
from tests.annotations.review_team import CONVERSATION, METRIC
from tests.portal.traces.spans import agent, feedback, model, run_id, turn
from tests.support.requests import exact
from tests.support.team import work


@pytest.fixture
def sweep(clock, monkeypatch):
    """Lets the runs go quiet, and then does what the workers would."""
    monkeypatch.setattr(tasks, "wake", lambda task, *arguments: task(*arguments))

    def run():
        work()
        clock.advance(minutes=2)
        assert tasks.wake_fillers in SWEEPS
        tasks.wake_fillers()

    return run


def test_a_selection_adds_the_newest_matches_once(review_team):
    review_team.runs("No.", "No.", "No.", "Yes.")
    queue = review_team.queue(fill={"filter": {"score": "failed"}, "count": 2})
    assert review_team.numbers(queue) == {2, 3}
    added = review_team.admin.do(
        "fill_review_queue", queue_id=queue, filter={"run_ids": [run_id(3), run_id(4)]}
    )
    assert (added["added"], review_team.numbers(queue)) == (1, {2, 3, 4})


def test_a_random_sample_differs_each_time_and_keeps_to_its_filter(review_team):
    review_team.runs(*["No."] * 30, *["Yes."] * 10)
    fill = {"source": "random", "count": 10, "filter": {"score": "failed"}}
    one, other = (review_team.numbers(review_team.queue(fill=fill)) for _ in range(2))
    assert len(one) == len(other) == 10
    assert one != other and max(one | other) <= 30


def test_a_disagreement_takes_where_people_and_the_judge_differ(review_team):
    review_team.runs("Yes.", "Yes.", "No.", "No.", "No.")
    for number, label in enumerate(["pass", "fail", "pass", "fail"], 1):
        review_team.first.do("submit_annotation", subject_ref=run_id(number), metric_name=METRIC, label=label)
    queue = review_team.queue(fill={"source": "disagreement", "disagrees_with": f"{METRIC}@1"})
    assert review_team.numbers(queue) == {2, 3}
    assert "go together" in review_team.admin.told("fill_review_queue", queue_id=queue, source="disagreement")


def test_a_standing_filter_catches_late_feedback_and_late_scores(sweep, review_team, team):
    team.record(*turn(1), *turn(2, answer="No."))
    disliked, failed = (
        review_team.queue(fill={"source": "standing", "filter": wanted | {"from": "2025-01-01T00:00:00Z"}})
        for wanted in ({"feedback": "negative"}, {"score": "failed"})
    )
    sweep()
    assert review_team.numbers(disliked) == review_team.numbers(failed) == set()
    team.record(feedback(5, score=0, parent=1))
    team.do("create_backfill", evaluator=exact())
    sweep()
    assert (review_team.numbers(disliked), review_team.numbers(failed)) == ({1}, {2})


def test_a_standing_filter_keeps_to_its_limit_until_it_is_stopped(sweep, review_team):
    review_team.runs("Yes.", "Yes.", "Yes.")
    queue = review_team.queue(fill={"source": "standing", "count": 1})
    assert review_team.numbers(queue) == set(), "The runs may still be growing."
    sweep()
    sweep()
    assert review_team.numbers(queue) == {3}
    review_team.first.label(review_team.item(queue, 3), "pass")
    sweep()
    review_team.first.label(review_team.item(queue, 2), "pass")
    review_team.admin.do("update_review_queue", queue_id=queue, stop_standing_filter=True)
    sweep()
    assert review_team.numbers(queue) == {2, 3}


def test_a_conversation_is_one_item_even_when_a_late_span_renames_it(sweep, review_team, team):
    review_team.runs("Yes.", "No.", session="chat")
    team.record(model(2, [("user", "Hello?")], "Hi.", trace=3, parent=1))
    queue = review_team.queue(subject_kind=CONVERSATION)
    before = review_team.items(queue)
    assert len(before) == 2 and "chat" in before
    team.record(agent(1, "Hello?", "Hi.", session="late", trace=3))
    assert review_team.admin.do("fill_review_queue", queue_id=queue)["added"] == 0
    review_team.admin.do("fill_review_queue", queue_id=queue, source="standing")
    sweep()
    assert review_team.items(queue) == before
    for item in before.values():
        review_team.first.label(item["item_id"], "pass")
    assert {each["subject_ref"] for each in review_team.key.labels()} == {"chat", "late"}


def test_only_a_queues_own_people_work_on_it(review_team):
    queue, item = review_team.one_item(reviewers=[review_team.first.email])
    assert review_team.second.refused("lease_review_items", queue_id=queue) == (403, "not_assigned")
    assert review_team.admin.refused("submit_review", item_id=item, cannot_tell=True) == (403, "not_assigned")
    review_team.admin.do("update_review_queue", queue_id=queue, reviewers=[review_team.second.email.upper()])
    assert review_team.second.lease(queue) == [item]


def test_a_queue_that_its_people_could_not_finish_is_refused(review_team):
    queue = {"name": "Weekly", "rubric": {"rubric_id": "quality", "version": 1}}
    for staffing, says in [
        ({"reviewers": [review_team.viewer.email]}, "is no reviewer or admin"),
        ({"adjudicators": ["secnd@support.example"]}, f"Did you mean {review_team.second.email}"),
        ({"reviewers": [review_team.first.email] * 2, "reviewers_per_item": 2}, "Name at least 2"),
    ]:
        assert says in review_team.admin.told("create_review_queue", **queue, **staffing)


def test_closing_is_for_good_and_hides_nothing(review_team):
    queue, item = review_team.one_item()
    assert not review_team.first.scores()
    review_team.admin.do("update_review_queue", queue_id=queue, close=True)
    assert review_team.first.scores()
    for name in ("lease_review_items", "fill_review_queue", "update_review_queue"):
        assert review_team.admin.refused(name, queue_id=queue) == (409, "queue_closed")
    assert review_team.first.refused("submit_review", item_id=item, cannot_tell=True) == (409, "queue_closed")

from dataclasses import replace

import pytest

from portal.traces.summary import summarise
from tests.portal.traces.spans import START, agent, feedback, model, run_id, run_of, stored, turn


def test_later_feedback_changes_only_the_sentiment_and_the_span_count():
    later = [
        feedback(8, label="thumbs_down", parent=77, about=(1, 1), at=60_000, error="judge crashed"),
        model(9, [("user", "Grade this")], "Bad", tokens=(5, 5), parent=8, at=60_001),
    ]
    before, after = summarise(run_id(), stored(*turn(1))), summarise(run_id(), stored(*turn(1), *later))
    assert after == replace(before, sentiment="negative", span_count=4)
    assert run_of(*turn(1), *later).orphan_spans == 0


def test_feedback_can_arrive_before_its_run():
    run = run_of(feedback(1, score=1, at=0))
    assert (run.occurred_at, run.duration_ms, run.steps[0].kind) == (START, None, "feedback")


@pytest.mark.parametrize(
    ("fields", "sentiment"),
    [
        ({"label": "Thumbs Up"}, "positive"),
        ({"score": 0}, "negative"),
        ({"score": 1}, "positive"),
        ({"score": 0.5}, "neutral"),
        ({"metric": "hallucination", "score": 1}, "neutral"),
        ({"metric": "hallucination", "score": 1, "label": "hallucinated"}, "negative"),
    ],
)
def test_a_score_has_a_sentiment_only_when_its_direction_is_known(fields, sentiment):
    assert run_of(feedback(1, **fields)).sentiment == sentiment


def test_negative_feedback_outweighs_positive():
    assert run_of(feedback(1, score=1), feedback(2, score=0)).sentiment == "negative"


def test_linked_feedback_with_the_roots_span_id_does_not_replace_it():
    run = run_of(
        agent(1, "Is it in?", "Yes."), feedback(1, label="thumbs_down", trace=99, about=(1, 1), at=9000)
    )
    assert (run.output, run.sentiment) == ("Yes.", "negative")

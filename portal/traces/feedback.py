"""Reads the ratings that arrive inside a trace, and decides whether each is positive or negative."""

import re
from collections.abc import Iterable
from typing import Any

from portal.traces.run import Feedback, Sentiment
from portal.traces.span import Span
from portal.traces.span_reader import Rating
from portal.traces.values import as_name, as_number, as_text, indexed, safe_optional

_POSITIVE_LABELS = {"thumbs_up", "thumbsup", "👍", "upvote", "like", "liked", "good", "pass", "passed"}
_POSITIVE_LABELS |= {"helpful", "correct", "relevant", "factual", "satisfied", "resolved"}
_NEGATIVE_LABELS = {"thumbs_down", "thumbsdown", "👎", "downvote", "dislike", "disliked", "bad", "fail"}
_NEGATIVE_LABELS |= {"failed", "unhelpful", "not_helpful", "incorrect", "irrelevant", "hallucinated"}
_NEGATIVE_LABELS |= {"toxic", "unsatisfied", "dissatisfied", "unresolved"}
# A score has no direction of its own: 1 is good for "helpful" and bad for "hallucination".
_HIGHER_IS_BETTER = re.compile(r"(user_)?(feedback|thumbs?(_up)?(_down)?|vote|helpful(ness)?|correct(ness)?)")
_YES_OR_NO: dict[Any, Sentiment] = {
    **dict.fromkeys((1, "yes", "true", "up", "positive"), "positive"),
    **dict.fromkeys((0, -1, "no", "false", "down", "negative"), "negative"),
}
ANNOTATIONS = {
    f"{scope}{noun}s.": noun for scope in ("", "trace.", "session.") for noun in ("annotation", "evaluation")
}
# Indexes start at zero and a name is required, so these keys say cheaply that a span holds feedback.
_FIRST_KEYS = frozenset(
    f"{prefix}0.{noun}.{field}"
    for prefix, noun in ANNOTATIONS.items()
    for field in ("name", "score", "label")
)


def rating(*, name: Any, score: Any, label: Any, comment: Any, source: Any) -> Rating:
    name, label, number = safe_optional(as_name(name)), safe_optional(as_text(label)), as_number(score)
    feedback = Feedback(
        name=name,
        score=number,
        label=label,
        comment=safe_optional(as_text(comment)),
        source=safe_optional(as_name(source)),
        sentiment=_sentiment(_word(name), _word(label), number),
    )
    return Rating(feedback, score_was_unusable=score is not None and number is None)


def ratings_on(span: Span) -> list[Rating]:
    """Reads GenAI's evaluation events and OpenInference's annotations, which any dialect's span may have."""
    found = _in_events(span) if span.events else []
    if _FIRST_KEYS.isdisjoint(span.attributes):
        return found
    return found + [
        rating(
            name=item.get(f"{noun}.name"),
            score=item.get(f"{noun}.score"),
            label=item.get(f"{noun}.label"),
            comment=item.get(f"{noun}.explanation"),
            source=item.get(f"{noun}.annotator_kind"),
        )
        for prefix, noun in ANNOTATIONS.items()
        for item in indexed(span.attributes, prefix)
    ]


def _in_events(span: Span) -> list[Rating]:
    return [
        rating(
            name=event.attributes.get("gen_ai.evaluation.name"),
            score=event.attributes.get("gen_ai.evaluation.score.value"),
            label=event.attributes.get("gen_ai.evaluation.score.label"),
            comment=event.attributes.get("gen_ai.evaluation.explanation"),
            source=None,
        )
        for event in span.events
        if event.name == "gen_ai.evaluation.result"
    ]


def overall_sentiment(feedback: Iterable[Feedback]) -> Sentiment | None:
    seen = {item.sentiment for item in feedback}
    worst_first: tuple[Sentiment, ...] = ("negative", "positive", "neutral")
    return next((sentiment for sentiment in worst_first if sentiment in seen), None)


def _word(text: str | None) -> str:
    return re.sub(r"[\s.-]+", "_", (text or "").strip().lower())


def _sentiment(name: str, label: str, score: float | None) -> Sentiment:
    if label in _NEGATIVE_LABELS:
        return "negative"
    if label in _POSITIVE_LABELS:
        return "positive"
    if _HIGHER_IS_BETTER.fullmatch(name):
        return _YES_OR_NO.get(label) or _YES_OR_NO.get(score, "neutral")
    return "neutral"

"""Keeps a subject's scores from a person who has yet to label it blind. Every read of a score asks here."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.db.models import Model, Q, QuerySet

from evals.scoring.kinds import SubjectKind
from evals.subjects import Subject
from portal.core.actors import Actor

Row = TypeVar("Row", bound=Model)
# Rows with `subject_kind` and `run`. None when nothing is hidden.
Hidden = QuerySet[Any] | None


class _Blinding:
    """The review app sets this, since this one cannot import it."""

    hidden_from: Callable[[Actor], Hidden]


blinding = _Blinding()


def _conversations(hidden: QuerySet[Any]) -> tuple[QuerySet[Any], QuerySet[Any]]:
    """Those that are hidden whole, and those that hold anything hidden."""
    touched = hidden.values("run__conversation_id")
    return touched.filter(subject_kind=SubjectKind.CONVERSATION), touched


def covering(hidden: QuerySet[Any]) -> Q:
    """For rows with `subject_kind` and `run`. A run's score tells on its conversation, and the reverse."""
    whole, touched = _conversations(hidden)
    of_a_conversation = Q(subject_kind=SubjectKind.CONVERSATION, run__conversation_id__in=touched)
    return Q(run__in=hidden.values("run")) | Q(run__conversation_id__in=whole) | of_a_conversation


def covered_runs(hidden: QuerySet[Any]) -> Q:
    return Q(pk__in=hidden.values("run")) | Q(conversation_id__in=_conversations(hidden)[0])


def visible(rows: QuerySet[Row], actor: Actor) -> QuerySet[Row]:
    hidden = blinding.hidden_from(actor)
    return rows if hidden is None else rows.exclude(covering(hidden))


def _uncovered(hidden: Hidden, subjects: list[Subject]) -> list[Subject]:
    if hidden is None:
        return subjects
    near = hidden.filter(run__conversation_id__in={subject.rows[0].conversation_id for subject in subjects})
    rows = list(near.values_list("run", "run__conversation_id", "subject_kind"))
    runs, touched = {run for run, _, _ in rows}, {conversation for _, conversation, _ in rows}
    whole = {conversation for _, conversation, kind in rows if kind == SubjectKind.CONVERSATION}
    return [
        subject
        for subject in subjects
        if subject.rows[0].pk not in runs
        and subject.rows[0].conversation_id not in (whole if subject.kind is SubjectKind.RUN else touched)
    ]


def hides(hidden: Hidden, subject: Subject) -> bool:
    return not _uncovered(hidden, [subject])


def in_sight(subjects: list[Subject], actor: Actor) -> list[Subject]:
    return _uncovered(blinding.hidden_from(actor), subjects)

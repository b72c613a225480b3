"""Keeps a subject's scores from a person who has yet to label it blind. Every read of a score asks here."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from django.db.models import Model, Q, QuerySet

from evals.results.subjects import Subject
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.runs.models import StoredRun

Row = TypeVar("Row", bound=Model)
# Rows with `subject_kind` and `run`. None when nothing is hidden.
Hidden = QuerySet[Any] | None
# The primary keys of runs.
Runs = Collection[int] | QuerySet[Any]
# For a read that shows only sums, and no subject's own score.
TOTALS: Runs = ()


class _Blinding:
    """Higher apps set these, since this one cannot import them."""

    # Also records that the person now sees the scores of these runs, if they are not hidden.
    hidden_from: Callable[[Actor, Runs], Hidden]
    # False spares a read the work of finding those runs.
    is_recording: Callable[[Actor], bool]
    # The trials of the same tests in the same replays, which mostly end alike.
    siblings_of: Callable[[Runs], QuerySet[Any]]


blinding = _Blinding()


def _hidden_conversations(hidden: QuerySet[Any]) -> tuple[QuerySet[Any], QuerySet[Any]]:
    """Those that are hidden whole, and those that hold anything hidden."""
    touched = hidden.values("run__conversation_id")
    return touched.filter(subject_kind=SubjectKind.CONVERSATION), touched


def is_hidden_row(hidden: QuerySet[Any]) -> Q:
    """For rows with `subject_kind` and `run`. A run's score tells on its conversation, and the reverse."""
    runs, (whole, touched) = hidden.values("run"), _hidden_conversations(hidden)
    of_a_conversation = Q(subject_kind=SubjectKind.CONVERSATION, run__conversation_id__in=touched)
    of_a_run = Q(run__in=runs) | Q(run__in=blinding.siblings_of(runs))
    return of_a_run | Q(run__conversation_id__in=whole) | of_a_conversation


def is_hidden_run(hidden: QuerySet[Any]) -> Q:
    runs, (whole, _) = hidden.values("run"), _hidden_conversations(hidden)
    return Q(pk__in=runs) | Q(pk__in=blinding.siblings_of(runs)) | Q(conversation_id__in=whole)


def visible(rows: QuerySet[Row], hidden: Hidden) -> QuerySet[Row]:
    return rows if hidden is None else rows.exclude(is_hidden_row(hidden))


def count_hidden(rows: QuerySet[Any], hidden: Hidden) -> int:
    """The rows must not be chosen by their scores, or the count would tell those."""
    return 0 if hidden is None else rows.filter(is_hidden_row(hidden)).count()


def hidden_notice(count: int, noun: str) -> str | None:
    """What a list or figure says of the rows that it hides."""
    if not count:
        return None
    rows = f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"
    return f"{rows} left out until you have done your part in a blind queue."


def hidden_among(actor: Actor, run_ids: Collection[str]) -> set[str]:
    """Of the runs whose scores a read is about to show, those that it must not."""
    found: set[str] = set()
    for batch in in_batches(run_ids):
        runs = StoredRun.of(actor.project).filter(run_id__in=batch)
        if (hidden := blinding.hidden_from(actor, runs.values("pk"))) is not None:
            found.update(runs.filter(is_hidden_run(hidden)).values_list("run_id", flat=True))
    return found


def _without_hidden(hidden: Hidden, subjects: list[Subject]) -> list[Subject]:
    if hidden is None:
        return subjects
    near = hidden.filter(run__conversation_id__in={subject.rows[0].conversation_id for subject in subjects})
    rows = list(near.values_list("run", "run__conversation_id", "subject_kind"))
    runs, touched = {run for run, _, _ in rows}, {conversation for _, conversation, _ in rows}
    whole = {conversation for _, conversation, kind in rows if kind == SubjectKind.CONVERSATION}
    if any(subject.rows[0].replay_id for subject in subjects):
        runs |= set(blinding.siblings_of(hidden.values("run")).values_list("run", flat=True))
    return [
        subject
        for subject in subjects
        if subject.rows[0].pk not in runs
        and subject.rows[0].conversation_id not in (whole if subject.kind is SubjectKind.RUN else touched)
    ]


def hides(hidden: Hidden, subject: Subject) -> bool:
    return not _without_hidden(hidden, [subject])


def visible_subjects(subjects: list[Subject], actor: Actor) -> list[Subject]:
    return _without_hidden(
        blinding.hidden_from(actor, [row.pk for subject in subjects for row in subject.rows]), subjects
    )

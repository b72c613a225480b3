"""Hides scores from a person who has yet to review their run or conversation in a blind queue.

Every read of scores calls `blinding.hidden_from` with the runs that it is about to show, filters its rows
with the answer, and says how many it left out.

More is hidden than the queue's own items, because other scores would give theirs away. A run's score and its
conversation's reveal each other, and so do the trials of one scene in one replay.
"""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from django.db.models import Model, Q, QuerySet

from evals.results.subjects import Subject
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.runs.models import StoredRun

Row = TypeVar("Row", bound=Model)
# What is hidden from a person, as rows with `subject_kind` and `run`. None if nothing is.
Hidden = QuerySet[Any] | None
# The primary keys of runs.
Runs = Collection[int] | QuerySet[Any]
# The runs to name for a read that shows only sums, and no single subject's score.
TOTALS: Runs = ()


class _Blinding:
    """Functions that higher apps set at start, because this app cannot import them."""

    # What is hidden from this person. It also records that they have seen these runs' other scores.
    hidden_from: Callable[[Actor, Runs], Hidden]
    # Whether that is recorded for this person. If not, a read need not find the runs that it shows.
    is_recording: Callable[[Actor], bool]
    # The other trials of the same scenes in the same replays, which mostly end alike.
    siblings_of: Callable[[Runs], QuerySet[Any]]


blinding = _Blinding()


def _hidden_conversations(hidden: QuerySet[Any]) -> tuple[QuerySet[Any], QuerySet[Any]]:
    """The conversations that are hidden as a whole, and those that hold anything hidden."""
    touched = hidden.values("run__conversation_id")
    return touched.filter(subject_kind=SubjectKind.CONVERSATION), touched


def is_hidden_row(hidden: QuerySet[Any]) -> Q:
    """The condition that a row with `subject_kind` and `run`, such as a result, must be hidden."""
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
    """The rows must not have been filtered by score, or the count would reveal the hidden scores."""
    return 0 if hidden is None else rows.filter(is_hidden_row(hidden)).count()


def hidden_notice(count: int, noun: str) -> str | None:
    if not count:
        return None
    rows = f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"
    return f"{rows} left out until you have done your part in a blind queue."


def hidden_among(actor: Actor, run_ids: Collection[str]) -> set[str]:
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

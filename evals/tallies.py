"""What scores add to a conversation's share of the stored sums. See `portal.runs.tallies`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from django.db.models import Case, Count, Q, QuerySet, Sum, Value, When

from evals.blinding import TOTALS, Hidden, blinding, covering
from evals.freshness import CURRENT, CURRENT_MISS, NEWEST, STALE, SUBJECT_ERASED
from evals.models import Result, Unmeasurable
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.tallies.queries import Figures, Period, read_figures
from portal.runs.tallies.shares import HOUR_TEXT, SOURCES, ConversationEntry, count_runs, read_hour

# Scores are summed as whole numbers of this fraction.
UNITS_A_POINT = 10**15

# Of a version and a kind of subject. Each current measurement of production is in one of the first four.
SCORED, MISSED, HIDDEN, ERASED, GROWN = "scored", "missed", "hidden", "erased", "grown"
# Production's attempts, with no result, on conversations that now go by another id.
SUPERSEDED = "superseded"
# Results that have not been replaced, those of trials and cases too.
STORED = "stored"
_ELSEWHERE = "elsewhere"


def series(what: str, version_pk: int, kind: str) -> str:
    return f"{what} {version_pk} {'run' if kind == SubjectKind.RUN else 'conversation'}"


def figures_for(actor: Actor, period: Period) -> Figures:
    """With the scores that this person may not see yet counted as hidden, and as nothing else."""
    if (hidden := blinding.hidden_from(actor, TOTALS)) is None:
        return read_figures(actor.project, period)
    return read_figures(
        actor.project,
        period,
        also_changed=hidden.values("run__conversation_id"),
        sources=[count_runs, partial(count_scores, hidden=hidden)],
    )


def count_scores(
    project: Project, conversation_ids: Sequence[str], hidden: Hidden = None
) -> Iterator[ConversationEntry]:
    def groups(measurements: QuerySet[Any], current: Q, shown_as: str) -> Any:
        what = Case(
            When(~Q(run__replay_id=None, expectation=""), Value(_ELSEWHERE)),
            When(~current, Value(SUPERSEDED)),
            When(SUBJECT_ERASED, Value(ERASED)),
            *([] if hidden is None else [When(covering(hidden), Value(HIDDEN))]),
            default=Value(shown_as),
        )
        rows = measurements.filter(run__project=project, run__conversation_id__in=conversation_ids)
        keys = "run__conversation_id", "evaluator", "subject_kind", "hour", "what"
        return rows.annotate(hour=HOUR_TEXT, what=what).values_list(*keys).annotate(size=Count("pk"))

    scores = groups(Result.across_projects.filter(NEWEST), CURRENT, SCORED).annotate(
        passed=Count("pk", filter=Q(numeric_value=1)),
        total=Sum("numeric_value"),
        grown=Count("pk", filter=Q(STALE)),
    )
    for conversation, version, kind, hour, what, size, passed, total, grown in scores:
        yield ConversationEntry(conversation, (series(STORED, version, kind), None, (size,)))
        if hour and what != _ELSEWHERE:
            amounts = (size, passed, round(total * UNITS_A_POINT)) if what == SCORED else (size,)
            yield ConversationEntry(conversation, (series(what, version, kind), read_hour(hour), amounts))
            if grown and what == SCORED:
                yield ConversationEntry(
                    conversation, (series(GROWN, version, kind), read_hour(hour), (grown,))
                )
    misses = groups(Unmeasurable.across_projects.all(), CURRENT_MISS, MISSED)
    for conversation, version, kind, hour, what, size in misses:
        if hour and what != _ELSEWHERE:
            yield ConversationEntry(conversation, (series(what, version, kind), read_hour(hour), (size,)))


SOURCES.append(count_scores)

"""Mean scores over a period, for the overview and the evaluators' pages.

The means come from the sums that `portal.runs.tallies` stores for each conversation, to which `count_scores`
adds the scores. Versions are never mixed, and a missing score never counts as zero.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from math import sqrt
from typing import Any, Self

from django.db.models import Case, Count, Q, QuerySet, Sum, Value, When

from evals.models import EvaluatorVersion, Replacement, Result, Unmeasurable
from evals.results.blind_review import TOTALS, Hidden, blinding, is_hidden_row
from evals.results.freshness import CURRENT, CURRENT_UNMEASURABLE, NEWEST, STALE, SUBJECT_ERASED
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.tallies.queries import Figures, Period, read_figures
from portal.runs.tallies.shares import (
    BEGUN,
    DATED,
    HOUR_TEXT,
    SOURCES,
    ConversationEntry,
    Moments,
    count_runs,
    read_hour,
)
from portal.runs.tallies.triggers import SCORE_TABLES
from portal.stats.intervals import Estimate, clustered_estimate, clustered_mean

# A score of 1 is summed as this many units, so that the sums are exact whole numbers.
UNITS_A_POINT = 10**15

# The series that are kept for each version and kind of subject. Each current measurement of a production
# run is counted in exactly one of the first four. The stored sums use these names, so they must not change.
SCORED, UNMEASURABLE, HIDDEN, ERASED, STALE_SCORES = "scored", "missed", "hidden", "erased", "grown"
# Tries without a verdict on conversations that have since got another id.
SUPERSEDED = "superseded"
# All results that have not been replaced, including those of trials and cases.
STORED = "stored"
# Measurements of trials and cases, which are in no figure about production.
_ELSEWHERE = "elsewhere"


def series_name(what: str, version_pk: int, kind: str) -> str:
    return f"{what} {version_pk} {'run' if kind == SubjectKind.RUN else 'conversation'}"


def figures_for(actor: Actor, period: Period) -> Figures:
    """The period's figures, in which the scores that this person may not see count only as hidden."""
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
            *([] if hidden is None else [When(is_hidden_row(hidden), Value(HIDDEN))]),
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
        yield ConversationEntry(conversation, (series_name(STORED, version, kind), None, (size,)))
        if not hour or what == _ELSEWHERE:
            continue
        at = read_hour(hour)
        amounts = (size, passed, round(total * UNITS_A_POINT)) if what == SCORED else (size,)
        yield ConversationEntry(conversation, (series_name(what, version, kind), at, amounts))
        if grown and what == SCORED:
            yield ConversationEntry(conversation, (series_name(STALE_SCORES, version, kind), at, (grown,)))
    misses = groups(Unmeasurable.across_projects.all(), CURRENT_UNMEASURABLE, UNMEASURABLE)
    for conversation, version, kind, hour, what, size in misses:
        if hour and what != _ELSEWHERE:
            yield ConversationEntry(
                conversation, (series_name(what, version, kind), read_hour(hour), (size,))
            )


SOURCES.append(count_scores)
SCORE_TABLES.extend(model._meta.db_table for model in (Result, Replacement, Unmeasurable))


@dataclass
class Tally:
    """Scores grouped by conversation, because the runs of one conversation are not independent."""

    clusters: dict[str, tuple[float, int]] = field(default_factory=dict)
    passed: int = 0

    @classmethod
    def summed(cls, sums: Moments) -> Self:
        """Build it from stored sums. Nothing can be added to such a tally."""
        size, total, tally = sums.size, sums.total, cls(passed=sums.passed)
        # The sum of the conversations' squared distances from the mean. In whole numbers it loses no digits.
        spread = (
            size**2 * sums.total_by_total
            - 2 * size * total * sums.total_by_size
            + total**2 * sums.size_by_size
        )
        error = sqrt(spread) / (size**2 * UNITS_A_POINT)
        tally.estimate = clustered_estimate(total / (size * UNITS_A_POINT), error, sums.conversations, size)
        return tally

    def add(self, conversation: str, total: float, count: int, passed: int) -> None:
        earlier_total, earlier_count = self.clusters.get(conversation, (0.0, 0))
        self.clusters[conversation] = earlier_total + total, earlier_count + count
        self.passed += passed

    @cached_property
    def estimate(self) -> Estimate | None:
        return clustered_mean(list(self.clusters.values()))

    @property
    def scored(self) -> int:
        return self.estimate.count if self.estimate else 0

    @property
    def failed(self) -> int:
        return self.scored - self.passed


@dataclass
class Metric:
    """One version's figures for one kind of subject in a period."""

    version: EvaluatorVersion
    subject_kind: str
    # How many subjects of this kind the period holds.
    subjects: int
    whole: Tally = field(default_factory=Tally)
    by_bucket: dict[datetime, Tally] = field(default_factory=lambda: defaultdict(Tally))
    unmeasurable: int = 0
    stale: int = 0
    # Tried, and left out because this person has yet to label them blind.
    hidden: int = 0
    # Scored, and left out because the subject was erased on request.
    erased: int = 0

    @property
    def not_scored(self) -> int:
        return max(0, self.subjects - self.whole.scored - self.unmeasurable - self.hidden)


def versions_in_use(project: Project, figures: Figures) -> list[EvaluatorVersion]:
    """For each evaluator, the newest version that was tried in the period, and the one tried most."""

    def tried(version: EvaluatorVersion) -> int:
        outcomes = SCORED, UNMEASURABLE, HIDDEN, ERASED, SUPERSEDED
        names = (series_name(what, version.pk, kind) for what in outcomes for kind in SubjectKind)
        return sum(map(figures.count, names))

    families = defaultdict(list)
    for version in EvaluatorVersion.of(project).order_by("-version"):
        families[version.evaluator_id].append(version)
    shown = {
        max(versions, key=rank)
        for versions in families.values()
        for rank in (lambda each: tried(each) > 0, tried)
    }
    return sorted(shown, key=lambda version: (version.display_name.casefold(), -version.version))


def metrics(versions: Sequence[EvaluatorVersion], figures: Figures) -> list[Metric]:
    """A metric for each version and each kind of subject that it tried."""
    found = []
    for version in dict.fromkeys(versions):
        both = [_metric(figures, version, kind) for kind in SubjectKind]
        tried = [
            each for each in both if each.whole.scored or each.unmeasurable or each.hidden or each.erased
        ]
        found += tried or [_metric(figures, version, version.subject_kind)]
    return found


def _metric(figures: Figures, version: EvaluatorVersion, kind: str) -> Metric:
    metric = Metric(
        version,
        kind,
        subjects=figures.count(DATED if kind == SubjectKind.RUN else BEGUN),
        unmeasurable=figures.count(series_name(UNMEASURABLE, version.pk, kind)),
        stale=figures.count(series_name(STALE_SCORES, version.pk, kind)),
        hidden=figures.count(series_name(HIDDEN, version.pk, kind)),
        erased=figures.count(series_name(ERASED, version.pk, kind)),
    )
    if (scored := series_name(SCORED, version.pk, kind)) in figures.whole:
        metric.whole = Tally.summed(figures.whole[scored])
        for bucket, sums in figures.by_bucket.items():
            if scored in sums:
                metric.by_bucket[bucket] = Tally.summed(sums[scored])
    return metric

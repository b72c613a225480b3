"""Mean scores over a period. Versions are never mixed, and no missing score counts as zero."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from django.db.models import Count, Q, Sum

from evals.blinding import blinding, covering
from evals.freshness import CURRENT, STALE
from evals.models import EvaluatorVersion, Result, Unmeasurable
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.filters import first_of_each_conversation
from portal.runs.models import StoredRun
from portal.runs.periods import Period
from portal.stats.intervals import Estimate, clustered_mean


@dataclass
class Tally:
    """Scores by conversation, since the runs of one conversation are not independent."""

    clusters: dict[str, tuple[float, int]] = field(default_factory=dict)
    passed: int = 0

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

    @property
    def not_scored(self) -> int:
        return max(0, self.subjects - self.whole.scored - self.unmeasurable - self.hidden)


def versions_in_use(project: Project, period: Period) -> list[EvaluatorVersion]:
    """Of each evaluator, the newest version tried in the period, and the one that was tried most."""
    tried: Counter[int] = Counter()
    for model in (Result, Unmeasurable):
        rows = (
            model.of(project)
            .filter(run__replay_id=None, expectation="", **period.lookups)
            .values_list("evaluator")
        )
        tried.update(dict(rows.annotate(count=Count("pk"))))
    families = defaultdict(list)
    for version in EvaluatorVersion.of(project).order_by("-version"):
        families[version.evaluator_id].append(version)
    shown = {
        max(versions, key=rank)
        for versions in families.values()
        for rank in (lambda each: tried[each.pk] > 0, lambda each: tried[each.pk])
    }
    return sorted(shown, key=lambda version: (version.display_name.casefold(), -version.version))


def metrics(actor: Actor, versions: Sequence[EvaluatorVersion], period: Period) -> list[Metric]:
    """One for each version and each kind of subject that it scored."""
    runs = StoredRun.production(actor.project)
    dated = Q(time_recorded=True, **period.lookups)
    subjects: dict[str, int] = {
        SubjectKind.RUN: runs.filter(dated).count(),
        SubjectKind.CONVERSATION: first_of_each_conversation(runs).filter(dated).count(),
    }
    by_pk = {version.pk: version for version in versions}
    found: dict[tuple[int, str], Metric] = {}

    def metric(pk: int, kind: str) -> Metric:
        if (pk, kind) not in found:
            found[pk, kind] = Metric(by_pk[pk], kind, subjects[kind])
        return found[pk, kind]

    wanted = Q(CURRENT, evaluator__in=versions, run__replay_id=None, **period.lookups)
    if (hidden := blinding.hidden_from(actor)) is not None:
        for model in (Result, Unmeasurable):
            covered = model.across_projects.filter(wanted, covering(hidden)).values_list(
                "evaluator", "subject_kind"
            )
            for pk, kind, count in covered.annotate(count=Count("pk")):
                metric(pk, kind).hidden += count
        wanted &= ~covering(hidden)
    scores = (
        Result.across_projects.filter(wanted)
        .values_list("evaluator", "subject_kind", period.bucket_of("occurred_at"), "run__conversation_id")
        .annotate(
            total=Sum("numeric_value"), count=Count("pk"), passed=Count("pk", filter=Q(numeric_value=1))
        )
    )
    for pk, kind, bucket, conversation, total, count, passed in scores:
        for tally in (metric(pk, kind).whole, metric(pk, kind).by_bucket[bucket]):
            tally.add(conversation, total, count, passed)
    misses = Unmeasurable.across_projects.filter(wanted).values_list("evaluator", "subject_kind")
    for pk, kind, count in misses.annotate(count=Count("pk")):
        metric(pk, kind).unmeasurable = count
    grown = Result.across_projects.filter(wanted, STALE).values_list("evaluator", "subject_kind")
    for pk, kind, count in grown.annotate(count=Count("pk")):
        metric(pk, kind).stale = count
    for pk in by_pk.keys() - {pk for pk, _ in found}:
        metric(pk, by_pk[pk].subject_kind)
    return [found[pk, kind] for pk in by_pk for kind in SubjectKind if (pk, kind) in found]

"""Work that is due and that no worker holds. No query here reads the runs."""

from dataclasses import dataclass
from typing import Any

from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce, Greatest
from django.utils import timezone

from evals.models import BackfillBatch, SamplingRule
from evals.sampling.sampler import slot_of
from evals.sampling.tasks import claimable as claimable_jobs
from portal.runs.models import Erasure, Retention, UnindexedRun
from replays.executions.leases import claimable as claimable_trials
from replays.models import Replay


@dataclass(frozen=True)
class Backlog:
    name: str
    due: QuerySet[Any]
    since: Any
    # That in which workers take it, so that an index finds the next in line.
    order: Any = "pk"

    def waited_seconds(self) -> float | None:
        """How long the next in line has been due. None if nothing is."""
        since = self.due.order_by(self.order).values_list(self.since, flat=True).first()
        return since and max(0.0, (timezone.now() - since).total_seconds())


def backlogs() -> list[Backlog]:
    batches = BackfillBatch.objects.filter(finished_at=None, leased_until__lte=timezone.now())
    trials = claimable_trials().exclude(test__replay__kind=Replay.Kind.CLIENT)
    ticked = Greatest(Coalesce("last_slot", "updated_at"), F("updated_at"))
    rules = SamplingRule.across_projects.filter(SamplingRule.ACTIVE).alias(ticked=ticked)
    # `paid__in`, since SQLite uses no index for a bare boolean.
    return [
        Backlog("search_index", UnindexedRun.across_projects.all(), "noted_at"),
        Backlog("backfill_batches", batches.filter(paid__in=[False]), "leased_until"),
        Backlog("judge_batches", batches.filter(paid__in=[True]), "leased_until"),
        Backlog("sampling_rules", rules.filter(ticked__lt=slot_of(timezone.now())), ticked, ticked),
        Backlog("sampled_jobs", claimable_jobs(), "leased_until"),
        Backlog("replay_trials", trials, "leased_until", "leased_until"),
        # These two have no lease, so they count until they are finished.
        Backlog("erasures", Erasure.across_projects.filter(finished_at=None), "created_at"),
        Backlog(
            "retention", Retention.across_projects.filter(due_at__lte=timezone.now()), "due_at", "due_at"
        ),
    ]

"""The views at `/healthz`, `/healthz/strict` and `/metrics`, and the backlogs of work that they report."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce, Greatest
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from evals.backfills.tasks import BATCH_LEASES
from evals.models import SamplingRule
from evals.sampling.sampler import slot_of
from evals.sampling.tasks import JOB_LEASES
from portal.runs.models import Erasure, Retention, UnindexedRun
from portal.site.heartbeats import DEAD_AFTER, WorkerStatus, worker_status
from replayproof.common.refusals import Refusal
from replays.executions.records import claimable as claimable_trials
from replays.models import Replay


@dataclass(frozen=True)
class Backlog:
    """One kind of work that is due and that no worker holds. None of the queries reads the runs' table."""

    name: str
    due: QuerySet[Any]
    # A column or an expression.
    since: Any
    # The order in which workers take it, so that an index finds the next in line.
    order: Any = "pk"

    def waited_seconds(self) -> float | None:
        since = self.due.order_by(self.order).values_list(self.since, flat=True).first()
        return since and max(0.0, (timezone.now() - since).total_seconds())


def backlogs() -> list[Backlog]:
    batches = BATCH_LEASES.claimable()
    trials = claimable_trials().exclude(test__replay__kind=Replay.Kind.CLIENT)
    ticked = Greatest(Coalesce("last_slot", "updated_at"), F("updated_at"))
    rules = SamplingRule.across_projects.filter(SamplingRule.ACTIVE).alias(ticked=ticked)
    # These use `paid__in` because SQLite uses no index for a bare boolean.
    return [
        Backlog("search_index", UnindexedRun.across_projects.all(), "noted_at"),
        Backlog("backfill_batches", batches.filter(paid__in=[False]), "leased_until"),
        Backlog("judge_batches", batches.filter(paid__in=[True]), "leased_until"),
        Backlog("sampling_rules", rules.filter(ticked__lt=slot_of(timezone.now())), ticked, ticked),
        Backlog("sampled_jobs", JOB_LEASES.claimable(), "leased_until"),
        Backlog("replay_trials", trials, "leased_until", "leased_until"),
        # These two have no lease, so they count until they are finished.
        Backlog("erasures", Erasure.across_projects.filter(finished_at=None), "created_at"),
        Backlog(
            "retention", Retention.across_projects.filter(due_at__lte=timezone.now()), "due_at", "due_at"
        ),
    ]


@require_safe
@never_cache
def health(request: HttpRequest) -> HttpResponse:
    """Answer 200 whenever the database does, since a web server with no workers still stores spans."""
    return JsonResponse({"status": "ok", "workers": _workers_json(worker_status())})


@require_safe
@never_cache
def strict_health(request: HttpRequest) -> HttpResponse:
    workers = worker_status()
    waits = {each.name: round(wait) for each in backlogs() if (wait := each.waited_seconds()) is not None}
    state = {"workers": _workers_json(workers), "waited_seconds": waits}
    if error := _failure(workers, waits):
        return JsonResponse({"status": "failing", "error": error} | state, status=503)
    return JsonResponse({"status": "ok"} | state)


def _workers_json(workers: WorkerStatus) -> dict[str, Any]:
    silent = None if workers.silent_seconds is None else round(workers.silent_seconds)
    return {"state": workers.state, "live": workers.live, "silent_seconds": silent}


def _failure(workers: WorkerStatus, waits: dict[str, int]) -> dict[str, str] | None:
    if not workers.live:
        message = (
            f"No worker has given a sign of life in the last {DEAD_AFTER.seconds} seconds. "
            "Read the log of `replayproof serve` or `replayproof worker`, then start it again."
        )
        return {"code": "workers_stalled", "message": message}
    if late := [name for name, wait in waits.items() if wait > settings.LONGEST_WAIT_SECONDS]:
        message = (
            f"Work has waited for over {settings.LONGEST_WAIT_SECONDS} seconds: {', '.join(late)}. "
            "Look for failed tasks in the workers' log. If there are none, add workers."
        )
        if "replay_trials" in late:
            message += " A trial also waits while no running worker has its agent registered."
        return {"code": "work_overdue", "message": message}
    return None


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    """Without a metrics token this route does not exist, and the Prometheus client is never imported."""
    if not settings.METRICS_TOKEN:
        raise Http404
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not constant_time_compare(token, settings.METRICS_TOKEN):
        raise Refusal("unauthenticated", "Send REPLAYPROOF_METRICS_TOKEN as `Authorization: Bearer`.", 401)
    from prometheus_client.exposition import choose_encoder

    from portal.site.metrics import REGISTRY

    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(REGISTRY), content_type)

from typing import Any

from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.pages.addresses import page_url, query_for
from portal.core.pages.charts import from_top, slots
from portal.core.registry.arguments import Window, parse_arguments
from portal.runs.extensions import extensions
from portal.runs.models import StoredRun
from portal.runs.periods import LENGTHS, Period, latest_period, period_ending
from portal.traces.run import RunStatus

FAILED = Count("pk", filter=Q(status=RunStatus.FAILED))


def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not StoredRun.of(actor.project).exists():
        return render(request, "runs/first_trace.html")
    days = {str(length): length for length in LENGTHS}.get(request.GET.get("days", ""))
    period = latest = latest_period(actor.project, days)
    if end := parse_arguments(Window, query_for(Window, request)).end:
        period = period_ending(end - latest.step, latest.days)
    runs = StoredRun.of(actor.project).filter(**period.lookups)
    context = {
        "period": period,
        "lengths": LENGTHS,
        "earlier": period.window()["from"],
        "later": (period.end + (period.end - period.start)).isoformat() if period.end < latest.end else None,
        "tiles": _tiles(actor, runs, period),
        "volume": _volume(actor, runs, period),
        "panels": [panel(actor, period) for panel in extensions.overview_panels],
    }
    return render(request, "runs/overview.html", context)


def _tiles(actor: Actor, runs: QuerySet[StoredRun], period: Period) -> list[tuple[str, int, str]]:
    counts = runs.aggregate(
        runs=Count("pk"),
        conversations=Count("conversation_id", distinct=True),
        failures=FAILED,
        disliked=Count("pk", filter=Q(sentiment="negative")),
    )
    window = period.window()
    return [
        ("Runs", counts["runs"], page_url(actor, "runs", **window)),
        ("Conversations", counts["conversations"], page_url(actor, "conversations", **window)),
        ("Failed runs", counts["failures"], page_url(actor, "runs", status=RunStatus.FAILED, **window)),
        ("Negative feedback", counts["disliked"], page_url(actor, "runs", feedback="negative", **window)),
    ]


def _volume(actor: Actor, runs: QuerySet[StoredRun], period: Period) -> dict[str, Any]:
    grouped = runs.values(bucket=period.bucket_of("occurred_at")).annotate(runs=Count("pk"), failures=FAILED)
    counts = {row["bucket"]: row for row in grouped}
    most = max((row["runs"] for row in counts.values()), default=0)
    bars = [
        row
        | {
            "label": period.label(bucket),
            "url": page_url(actor, "runs", **period.window(bucket)),
            "slot": slot.bar,
            "top": from_top(row["runs"] / most),
            "failed_top": from_top(row["failures"] / most),
        }
        for bucket, slot in zip(period.buckets, slots(period.buckets), strict=True)
        if (row := counts.get(bucket))
    ]
    return {"most": most, "bars": bars}

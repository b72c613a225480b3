from typing import Any

from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.pages.addresses import page_url, query_for
from portal.core.pages.charts import Bar, bar_chart
from portal.core.registry.arguments import Window, parse_arguments
from portal.runs.extensions import extensions
from portal.runs.models import StoredRun
from portal.runs.periods import LENGTHS, Period, latest_period, period_ending
from portal.traces.run import RunStatus

FAILED = Count("pk", filter=Q(status=RunStatus.FAILED))


def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not StoredRun.production(actor.project).exists():
        return render(request, "runs/first_trace.html")
    days = {str(length): length for length in LENGTHS}.get(request.GET.get("days", ""))
    period = latest = latest_period(actor.project, days)
    if end := parse_arguments(Window, query_for(Window, request)).end:
        period = period_ending(end - latest.step, latest.days)
    runs = StoredRun.production(actor.project).filter(**period.lookups)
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


def _volume(actor: Actor, runs: QuerySet[StoredRun], period: Period) -> dict[str, Any] | None:
    grouped = runs.values_list(period.bucket_of("occurred_at")).annotate(runs=Count("pk"), failures=FAILED)
    counts = {bucket: (total, failed) for bucket, total, failed in grouped}
    bars = []
    for bucket in period.buckets:
        total, failed = counts.get(bucket, (0, 0))
        url = page_url(actor, "runs", **period.window(bucket))
        bars.append(Bar(period.label(bucket), total, failed, (f"{total:,}", f"{failed:,}"), url))
    return bar_chart(bars)

"""The Prometheus metrics: this web server's counters, and installation-wide values from the database."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.db.models import Sum
from django.dispatch import receiver
from django.urls import Resolver404, resolve
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from evals.models import PaidDay
from portal.runs.ingest import spans_received
from portal.site.health import backlogs
from portal.site.heartbeats import worker_status
from portal.site.mcp.asgi import PATHS as MCP_PATHS

logger = logging.getLogger(__name__)


class StoredMetrics(Collector):
    """Reads the database at each scrape. A value that is unknown has no sample."""

    def collect(self) -> list[Metric]:
        try:
            found = [*_workers(), *_backlogs(), *_spending()]
        except (OperationalError, InterfaceError) as error:
            logger.warning("The database is unavailable: %s", error)
            found = []
        up = GaugeMetricFamily("replayproof_database_up", "1 if the database answered.", int(bool(found)))
        return [up, *(family for family in found if family.samples)]


def _workers() -> Iterator[Metric]:
    workers = worker_status()
    yield GaugeMetricFamily("replayproof_workers_live", "Workers on all machines.", workers.live)
    yield GaugeMetricFamily(
        "replayproof_workers_silent_seconds", "Since the last heartbeat.", workers.silent_seconds
    )


def _backlogs() -> Iterator[Metric]:
    sizes = GaugeMetricFamily("replayproof_backlog_items", "Due, and held by no worker.", labels=["work"])
    waits = GaugeMetricFamily(
        "replayproof_backlog_wait_seconds", "How long the next in line has been due.", labels=["work"]
    )
    for backlog in backlogs():
        sizes.add_metric([backlog.name], backlog.due.count())
        if (wait := backlog.waited_seconds()) is not None:
            waits.add_metric([backlog.name], wait)
    yield from (sizes, waits)


def _spending() -> Iterator[Metric]:
    label = ["source"]
    calls = CounterMetricFamily("replayproof_judge_calls", "Paid calls that were answered.", labels=label)
    spend = CounterMetricFamily("replayproof_judge_spend_usd", "The sum of the known costs.", labels=label)
    held = GaugeMetricFamily("replayproof_judge_calls_held", "In flight, or lost unanswered.", labels=label)
    uncosted = GaugeMetricFamily("replayproof_judge_calls_uncosted", "With no known cost.", labels=label)
    for source, for_replays in (("evaluators", False), ("replays", True)):
        sums = PaidDay.across_projects.filter(evaluator__isnull=for_replays).aggregate(
            answered=Sum("charged", default=0),
            open=Sum("held", default=0),
            known=Sum("costed", default=0),
            usd=Sum("charged_usd"),
        )
        calls.add_metric([source], sums["answered"])
        held.add_metric([source], sums["open"])
        uncosted.add_metric([source], sums["answered"] + sums["open"] - sums["known"])
        if sums["known"]:
            spend.add_metric([source], float(sums["usd"]))
    yield from (calls, spend, held, uncosted)


METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
REGISTRY.register(StoredMetrics())
ProcessCollector(registry=REGISTRY)

REQUESTS = Counter(
    "replayproof_http_requests", "Requests answered.", ["route", "method", "status"], registry=REGISTRY
)
LATENCY = Histogram(
    "replayproof_http_request_duration_seconds",
    "From a request's headers to the end of its answer, with any wait for a thread.",
    ["route"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60),
    registry=REGISTRY,
)
STORED = Counter("replayproof_spans_stored", "New spans stored from /v1/traces.", registry=REGISTRY)
REJECTED = Counter("replayproof_spans_rejected", "Spans rejected in a partial success.", registry=REGISTRY)


@receiver(spans_received)
def count_spans(stored: int, rejected: int, **details: Any) -> None:
    STORED.inc(stored)
    REJECTED.inc(rejected)


class MetricsMiddleware:
    """Wraps the whole ASGI app, so that it also counts `/mcp` and what is refused before Django."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        # The status stays 500 if the app fails before it answers.
        started, status = time.perf_counter(), 500

        async def note_status(message: dict[str, Any]) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        try:
            await self.app(scope, receive, note_status)
        finally:
            route, method = _route(scope["path"]), scope["method"]
            LATENCY.labels(route).observe(time.perf_counter() - started)
            REQUESTS.labels(route, method if method in METHODS else "other", int(status)).inc()


def _route(path: str) -> str:
    """The route's pattern and never the path itself, so that labels come from a fixed set."""
    if path in MCP_PATHS:
        return MCP_PATHS[0]
    if path.startswith(settings.STATIC_URL):
        return "static"
    try:
        return f"/{resolve(path).route}"
    except Resolver404:
        return "unmatched"

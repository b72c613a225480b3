"""What this web server has counted since it started. Every label comes from a fixed set."""

import time
from typing import Any

from django.conf import settings
from django.dispatch import receiver
from django.urls import Resolver404, resolve
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from portal.runs.otlp import spans_received
from portal.site.mcp.door import PATHS as MCP_PATHS
from portal.site.monitoring.stored_metrics import StoredMetrics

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


class Measured:
    """Around the whole ASGI app, so that it also sees /mcp and whatever is refused before Django."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        # The status stays if the app fails before it answers.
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
    if path in MCP_PATHS:
        return MCP_PATHS[0]
    if path.startswith(settings.STATIC_URL):
        return "static"
    try:
        return f"/{resolve(path).route}"
    except Resolver404:
        return "unmatched"

"""What the database knows about the whole installation, read at each scrape. An unknown has no sample."""

import logging
from collections.abc import Iterator

from django.db import InterfaceError, OperationalError
from django.db.models import Sum
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from evals.models import PaidDay
from portal.core.heartbeats import workers_now
from portal.site.monitoring.backlogs import backlogs

logger = logging.getLogger(__name__)


class StoredMetrics(Collector):
    def collect(self) -> list[Metric]:
        try:
            found = [*_workers(), *_backlogs(), *_spending()]
        except (OperationalError, InterfaceError) as error:
            logger.warning("The database is unavailable: %s", error)
            found = []
        up = GaugeMetricFamily("replayproof_database_up", "1 if the database answered.", int(bool(found)))
        return [up, *(family for family in found if family.samples)]


def _workers() -> Iterator[Metric]:
    workers = workers_now()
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

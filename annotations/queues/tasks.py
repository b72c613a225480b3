"""Keep adding runs to the queues that have a standing filter."""

from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from annotations.models import Queue
from annotations.queues.selection import top_up
from portal.core.actors import operator_actor
from portal.core.background import sweep, wake

STANDING_PERIOD = timedelta(seconds=30)


def _due() -> QuerySet[Queue]:
    return Queue.across_projects.filter(
        standing_limit__isnull=False, closed_at=None, filled_at__lte=timezone.now() - STANDING_PERIOD
    )


@sweep
def wake_fillers() -> None:
    for pk in _due().values_list("pk", flat=True):
        wake(fill_standing_queue, pk)


@transaction.atomic
def fill_standing_queue(pk: int) -> None:
    project = Queue.across_projects.get(pk=pk).project
    project.lock()
    if queue := _due().filter(pk=pk).first():
        top_up(operator_actor(project), queue)

"""Changes to many jobs at once."""

from collections.abc import Sequence

from django.db.models import QuerySet
from django.utils import timezone

from evals.models import Job
from evals.sampling.slots import slot_of


def rows_of(jobs: Sequence[Job]) -> QuerySet[Job]:
    return Job.across_projects.filter(pk__in=[job.pk for job in jobs])


def save_columns(jobs: Sequence[Job], columns: Sequence[str]) -> None:
    # An upsert, because bulk_update builds a CASE for every column of every row.
    Job.across_projects.bulk_create(jobs, update_conflicts=True, unique_fields=["id"], update_fields=columns)


def requeue(jobs: QuerySet[Job]) -> None:
    due = slot_of(timezone.now())
    jobs.update(
        status=Job.Status.QUEUED, retry_reason=None, finished_at=None, leased_until=None, next_attempt_at=due
    )


def finish(jobs: Sequence[Job], status: Job.Status, reason: str | None) -> None:
    ended = {"status": status, "retry_reason": reason, "finished_at": timezone.now()}
    rows_of(jobs).exclude(status=Job.Status.DONE).update(leased_until=None, next_attempt_at=None, **ended)

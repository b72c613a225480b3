"""Erases the ids of users, sessions and runs from sampling rules' filters and from jobs."""

from collections.abc import Sequence

from evals.models import Job, SamplingRule
from portal.core.registry.receipts import digest
from portal.runs.erasure.erasers import WHOLE_ROWS, ErasureBatch, MentionEraser, RunEraser, ScanStage, eraser


@eraser
class RuleFilters(MentionEraser):
    place = "sampling rules' filters"
    stage = ScanStage.SETTINGS
    clears = {SamplingRule: ("filter",)}


@eraser
class JobEraser(RunEraser[Job]):
    """A job that has yet to run then finds its subject gone, and is cancelled."""

    place = "sampled jobs"
    clears = {Job: ("subject_ref", "work_id", WHOLE_ROWS)}

    def find(self, batch: ErasureBatch) -> list[Job]:
        jobs = Job.of(batch.project).filter(subject_ref__in={*batch.run_ids, *batch.aliases})
        return list(jobs.only("evaluator", "subject_kind", "subject_ref"))

    def erase(self, batch: ErasureBatch, found: Sequence[Job]) -> None:
        jobs = Job.across_projects.filter(pk__in=[job.pk for job in found])
        if not batch.erasure:
            self.delete(jobs.exclude(finished_at=None))
        for job in found:
            if alias := batch.aliases.get(job.subject_ref):
                # With its old work id, it would be taken for the job of a new conversation in that session.
                work_id = digest(job.evaluator_id, job.subject_kind, alias)
                self.redact_row(job, subject_ref=alias, work_id=work_id)

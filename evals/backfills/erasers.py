"""Erases the ids of users, sessions and runs from backfills' filters and from their waiting batches."""

from typing import Any

from django.db.models import Q, QuerySet

from evals.models import Backfill, BackfillBatch
from portal.core.models import Project
from portal.runs.erasure.erasers import MentionEraser, ScanStage, eraser
from portal.runs.erasure.targets import Targets


@eraser
class BackfillFilters(MentionEraser):
    place = "backfills' filters"
    stage = ScanStage.SETTINGS
    clears = {Backfill: ("filter",)}


@eraser
class Batches(MentionEraser):
    place = "backfills' waiting work"
    stage = ScanStage.SETTINGS
    rows_a_batch = 100
    clears = {BackfillBatch: ("subject_refs", "expectations")}

    def rows(self, project: Project) -> QuerySet[BackfillBatch]:
        holding = ~Q(subject_refs=[]) | Q(expectations__isnull=False)
        return BackfillBatch.objects.filter(holding, backfill__project=project)

    def scrubbed(self, targets: Targets, row: BackfillBatch) -> dict[str, Any]:
        expected = row.expectations or {}
        new = {
            "subject_refs": targets.scrub(row.subject_refs, "subject_ref"),
            "expectations": {ref: expected[ref] for ref in expected if ref not in targets.runs} or None,
        }
        return {name: value for name, value in new.items() if value != getattr(row, name)}

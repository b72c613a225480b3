from typing import Any

from django.db.models import F, QuerySet
from pydantic import BaseModel, Field

from evals.datasets.comparing import count_differences, differences, differing_items
from evals.datasets.files.writing import Format, export
from evals.datasets.hiding import refuse_hidden_labels
from evals.datasets.schemas import CaseId, CaseView, Difference, DifferenceCounts, DraftOrVersion, case_views
from evals.datasets.versions import DatasetRef, find_dataset, find_dataset_version
from evals.evaluators.schemas import Version
from portal.core.actors import Actor
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal

# A case holds what people said to the agent.
READ_CASES = (Scope.EVALS_READ, Scope.TRACES_READ)


def cases_of(actor: Actor, wanted: DraftOrVersion) -> QuerySet[Any]:
    if wanted.version:
        return find_dataset_version(actor.project, wanted.dataset_id, wanted.version).items.all()
    return find_dataset(actor.project, wanted.dataset_id).draft.all()


def _page_in_stored_order(cases: QuerySet[Any], actor: Actor, request: Paged) -> tuple[list[Any], Pagination]:
    return page_of(cases.annotate(place=-F("pk")), actor, request, "place")


class CaseQuery(Paged, DraftOrVersion):
    case_id: CaseId | None = Field(None, description="Only this case.")


class Cases(BaseModel):
    cases: list[CaseView]
    pagination: Pagination


@register
class ListCases(Read[CaseQuery, Cases]):
    """List the cases of a version by id, or those of the draft as they were added."""

    name = "list_dataset_cases"
    route = "/evaluation/datasets/{dataset_id}/cases"
    command = "evals datasets cases"
    scopes = READ_CASES
    columns = ("case_id", "expected_label", "input")
    input = CaseQuery
    output = Cases

    def read(self, actor: Actor, arguments: CaseQuery) -> Cases:
        cases = cases_of(actor, arguments)
        if arguments.case_id:
            cases = cases.filter(case_id=arguments.case_id)
        rows, pagination = _page_in_stored_order(cases, actor, arguments)
        views = case_views(actor, arguments.dataset_id, arguments.version, rows)
        return Cases(cases=views, pagination=pagination)


class ComparisonQuery(Paged, DatasetRef):
    against: Version | None = Field(
        None, description="The version to start from. By default, the one before."
    )


class VersionComparison(BaseModel):
    differences: list[Difference]
    against: int
    counts: DifferenceCounts
    pagination: Pagination


@register
class CompareVersions(Read[ComparisonQuery, VersionComparison]):
    """List the cases that a version added, removed or changed against another."""

    name = "compare_dataset_versions"
    route = "/evaluation/datasets/{dataset_id}/versions/{version}/differences"
    command = "evals datasets compare"
    scopes = READ_CASES
    columns = ("case_id", "change", "fields")
    input = ComparisonQuery
    output = VersionComparison

    def read(self, actor: Actor, arguments: ComparisonQuery) -> VersionComparison:
        after = find_dataset_version(actor.project, arguments.dataset_id, arguments.version)
        if not (against := arguments.against or after.version - 1):
            raise Refusal("invalid_argument", "against: No version comes before version 1. Name another.")
        before = find_dataset_version(actor.project, arguments.dataset_id, against)
        rows, pagination = _page_in_stored_order(differing_items(before, after), actor, arguments)
        return VersionComparison(
            differences=differences(actor, before, after, rows),
            against=against,
            counts=count_differences(before.items.all(), after.items.all()),
            pagination=pagination,
        )


class CaseExportQuery(Paged, DraftOrVersion):
    format: Format = Field("jsonl", description="Only jsonl holds the recorded spans.")
    limit: int = Field(200, ge=1, le=1000, description="The most rows on a page.")


class ExportedCases(BaseModel):
    content: str = Field(description="Join the pages' contents to get the file.")
    pagination: Pagination


@register
class ExportCases(Read[CaseExportQuery, ExportedCases]):
    """Export a version or the draft as JSON lines, or as CSV that is safe to open in a spreadsheet."""

    name = "export_dataset"
    route = "/evaluation/datasets/{dataset_id}/export"
    command = "evals datasets export"
    scopes = READ_CASES
    input = CaseExportQuery
    output = ExportedCases

    def read(self, actor: Actor, arguments: CaseExportQuery) -> ExportedCases:
        cases = cases_of(actor, arguments)
        if arguments.format == "jsonl":
            cases = cases.select_related("evidence")
        rows, pagination = _page_in_stored_order(cases, actor, arguments)
        # Refused and not blanked: a file without its labels would erase them when it is imported.
        refuse_hidden_labels(actor, rows)
        return ExportedCases(
            content=export(rows, arguments.format, not arguments.cursor), pagination=pagination
        )

"""The reads on datasets: list datasets, versions and cases, compare two versions, and export."""

from typing import Any

from django.db.models import Count, F, Max, QuerySet
from pydantic import BaseModel, Field

from evals.datasets.cases import refuse_hidden_labels
from evals.datasets.files import ExportFormat, export_cases
from evals.datasets.schemas import (
    CaseDifference,
    CaseId,
    DatasetCaseView,
    DatasetName,
    DatasetRef,
    DatasetVersionView,
    DatasetView,
    DifferenceCounts,
    DraftOrVersion,
    case_views,
    dataset_version_view,
)
from evals.datasets.versions import (
    case_differences,
    count_differences,
    dataset_versions,
    differing_items,
    find_dataset,
    find_dataset_version,
)
from evals.evaluators.schemas import Version
from evals.models import Dataset, DatasetVersion, DraftCase
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import invalid_argument
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope

# A case holds what people said to the agent, so reading it needs the scope for traces too.
READ_CASES = (Scope.EVALS_READ, Scope.TRACES_READ)


class Datasets(BaseModel):
    datasets: list[DatasetView]
    pagination: Pagination


@register
class ListDatasets(Read[Paged, Datasets]):
    """List the datasets, newest first."""

    name = "list_datasets"
    route = "/evaluation/datasets"
    command = "evals datasets list"
    scopes = (Scope.EVALS_READ,)
    columns = ("dataset_id", "draft_cases", "newest_version", "created_at")

    def read(self, actor: Actor, arguments: Paged) -> Datasets:
        rows, pagination = page_of(Dataset.of(actor.project), actor, arguments)
        drafts = DraftCase.of(actor.project).filter(dataset__in=rows).values_list("dataset")
        versions = DatasetVersion.of(actor.project).filter(dataset__in=rows).values_list("dataset")
        sizes, newest = dict(drafts.annotate(Count("pk"))), dict(versions.annotate(Max("version")))
        views = [
            DatasetView(
                dataset_id=row.dataset_id,
                draft_cases=sizes.get(row.pk, 0),
                newest_version=newest.get(row.pk),
                created_by=row.created_by,
                created_at=row.created_at,
                url=actor.base_url + page_url(actor, "dataset", row.dataset_id),
            )
            for row in rows
        ]
        return Datasets(datasets=views, pagination=pagination)


class DatasetVersionQuery(Paged, DatasetName):
    pass


class DatasetVersions(BaseModel):
    versions: list[DatasetVersionView]
    pagination: Pagination


@register
class ListDatasetVersions(Read[DatasetVersionQuery, DatasetVersions]):
    """List a dataset's frozen versions, newest first."""

    name = "list_dataset_versions"
    route = "/evaluation/datasets/{dataset_id}/versions"
    command = "evals datasets versions"
    scopes = (Scope.EVALS_READ,)
    columns = ("version", "cases", "content_hash", "created_at")

    def read(self, actor: Actor, arguments: DatasetVersionQuery) -> DatasetVersions:
        find_dataset(actor.project, arguments.dataset_id)
        rows, pagination = page_of(dataset_versions(actor.project, arguments.dataset_id), actor, arguments)
        return DatasetVersions(
            versions=[dataset_version_view(actor, row) for row in rows], pagination=pagination
        )


@register
class GetDatasetVersion(Read[DatasetRef, DatasetVersionView]):
    """Read one frozen version of a dataset."""

    name = "get_dataset_version"
    route = "/evaluation/datasets/{dataset_id}/versions/{version}"
    command = "evals datasets get"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: DatasetRef) -> DatasetVersionView:
        return dataset_version_view(
            actor, find_dataset_version(actor.project, arguments.dataset_id, arguments.version)
        )


def cases_of(actor: Actor, wanted: DraftOrVersion) -> QuerySet[Any]:
    if wanted.version:
        return find_dataset_version(actor.project, wanted.dataset_id, wanted.version).items.all()
    return find_dataset(actor.project, wanted.dataset_id).draft.all()


def _page_in_stored_order(cases: QuerySet[Any], actor: Actor, request: Paged) -> tuple[list[Any], Pagination]:
    return page_of(cases.annotate(place=-F("pk")), actor, request, "place")


class DatasetCaseQuery(Paged, DraftOrVersion):
    case_id: CaseId | None = Field(None, description="Only this case.")


class DatasetCases(BaseModel):
    cases: list[DatasetCaseView]
    pagination: Pagination


@register
class ListDatasetCases(Read[DatasetCaseQuery, DatasetCases]):
    """List the cases of a version by id, or those of the draft as they were added."""

    name = "list_dataset_cases"
    route = "/evaluation/datasets/{dataset_id}/cases"
    command = "evals datasets cases"
    scopes = READ_CASES
    columns = ("case_id", "expected_label", "input")

    def read(self, actor: Actor, arguments: DatasetCaseQuery) -> DatasetCases:
        cases = cases_of(actor, arguments)
        if arguments.case_id:
            cases = cases.filter(case_id=arguments.case_id)
        rows, pagination = _page_in_stored_order(cases, actor, arguments)
        views = case_views(actor, arguments.dataset_id, arguments.version, rows)
        return DatasetCases(cases=views, pagination=pagination)


class DatasetComparisonQuery(Paged, DatasetRef):
    against: Version | None = Field(
        None, description="The version to start from. By default, the one before."
    )


class DatasetComparison(BaseModel):
    differences: list[CaseDifference]
    against: int
    counts: DifferenceCounts
    pagination: Pagination


@register
class CompareDatasetVersions(Read[DatasetComparisonQuery, DatasetComparison]):
    """List the cases that a version added, removed or changed against another."""

    name = "compare_dataset_versions"
    route = "/evaluation/datasets/{dataset_id}/versions/{version}/differences"
    command = "evals datasets compare"
    scopes = READ_CASES
    columns = ("case_id", "change", "fields")

    def read(self, actor: Actor, arguments: DatasetComparisonQuery) -> DatasetComparison:
        after = find_dataset_version(actor.project, arguments.dataset_id, arguments.version)
        if not (against := arguments.against or after.version - 1):
            raise invalid_argument("against", "No version comes before version 1. Name another.")
        before = find_dataset_version(actor.project, arguments.dataset_id, against)
        rows, pagination = _page_in_stored_order(differing_items(before, after), actor, arguments)
        return DatasetComparison(
            differences=case_differences(actor, before, after, rows),
            against=against,
            counts=count_differences(before.items.all(), after.items.all()),
            pagination=pagination,
        )


class CaseExportQuery(Paged, DraftOrVersion):
    format: ExportFormat = Field("jsonl", description="Only jsonl holds the recorded spans.")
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

    def read(self, actor: Actor, arguments: CaseExportQuery) -> ExportedCases:
        cases = cases_of(actor, arguments)
        if arguments.format == "jsonl":
            cases = cases.select_related("evidence")
        rows, pagination = _page_in_stored_order(cases, actor, arguments)
        # Refuse instead of leaving the labels out, because importing such a file would clear them.
        refuse_hidden_labels(actor, rows)
        return ExportedCases(
            content=export_cases(rows, arguments.format, not arguments.cursor), pagination=pagination
        )

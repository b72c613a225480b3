from django.db.models import Count, Max
from pydantic import BaseModel

from evals.datasets.schemas import DatasetName, DatasetView, VersionView, version_view
from evals.datasets.versions import DatasetRef, dataset_versions, find_dataset, find_dataset_version
from evals.models import Dataset, DatasetVersion, DraftCase
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope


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
    input = Paged
    output = Datasets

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


class VersionQuery(Paged, DatasetName):
    pass


class DatasetVersions(BaseModel):
    versions: list[VersionView]
    pagination: Pagination


@register
class ListVersions(Read[VersionQuery, DatasetVersions]):
    """List a dataset's frozen versions, newest first."""

    name = "list_dataset_versions"
    route = "/evaluation/datasets/{dataset_id}/versions"
    command = "evals datasets versions"
    scopes = (Scope.EVALS_READ,)
    columns = ("version", "cases", "content_hash", "created_at")
    input = VersionQuery
    output = DatasetVersions

    def read(self, actor: Actor, arguments: VersionQuery) -> DatasetVersions:
        find_dataset(actor.project, arguments.dataset_id)
        rows, pagination = page_of(dataset_versions(actor.project, arguments.dataset_id), actor, arguments)
        return DatasetVersions(versions=[version_view(actor, row) for row in rows], pagination=pagination)


@register
class GetVersion(Read[DatasetRef, VersionView]):
    """Read one frozen version of a dataset."""

    name = "get_dataset_version"
    route = "/evaluation/datasets/{dataset_id}/versions/{version}"
    command = "evals datasets get"
    scopes = (Scope.EVALS_READ,)
    input = DatasetRef
    output = VersionView

    def read(self, actor: Actor, arguments: DatasetRef) -> VersionView:
        return version_view(
            actor, find_dataset_version(actor.project, arguments.dataset_id, arguments.version)
        )

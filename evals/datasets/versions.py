"""Finding, making and reading frozen versions."""

from collections.abc import Iterable, Sequence
from typing import Annotated

from django.db.models import Max, QuerySet
from pydantic import Field

from evals.datasets.cases import COPIED, case_hash, version_hash
from evals.datasets.evidence import Traces, unpack
from evals.evaluators.schemas import EvaluatorId, Version
from evals.models import Dataset, DatasetItem, DatasetVersion, DraftCase
from evals.models.datasets import CaseFields
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.registry.arguments import Arguments
from portal.traces.build import build_run
from portal.traces.fragments import read_spans
from portal.traces.run import Run
from replayproof.common.refusals import did_you_mean, not_found

DatasetId = Annotated[EvaluatorId, Field(description="The dataset's name.")]


class DatasetRef(Arguments):
    dataset_id: DatasetId
    version: Version = Field(description="An exact version number.")

    def __str__(self) -> str:
        return f"{self.dataset_id} version {self.version}"


def find_dataset(project: Project, dataset_id: str) -> Dataset:
    if found := Dataset.of(project).filter(dataset_id=dataset_id).first():
        return found
    hint = did_you_mean(dataset_id, Dataset.of(project).values_list("dataset_id", flat=True))
    raise not_found("dataset with this id", hint.strip() or "List the datasets, or add cases to make it.")


def open_dataset(actor: Actor, dataset_id: str) -> Dataset:
    """Makes it if it is new."""
    return Dataset.across_projects.get_or_create(
        project=actor.project, dataset_id=dataset_id, defaults={"created_by": actor.label}
    )[0]


def dataset_versions(project: Project, dataset_id: str) -> QuerySet[DatasetVersion]:
    """Newest first."""
    versions = DatasetVersion.of(project).filter(dataset__dataset_id=dataset_id)
    return versions.select_related("dataset").order_by("-version")


def find_dataset_version(project: Project, dataset_id: str, version: int) -> DatasetVersion:
    if found := dataset_versions(project, dataset_id).filter(version=version).first():
        return found
    find_dataset(project, dataset_id)
    newest = dataset_versions(project, dataset_id).first()
    hint = f"Its newest is version {newest.version}." if newest else "Freeze its draft to make version 1."
    raise not_found(f"version {version} of {dataset_id}", hint)


def item_traces(item: CaseFields) -> Traces:
    """Empty for a case with no recorded runs. For many items, use `select_related("evidence")`."""
    return unpack(item.evidence.packed) if item.evidence else []


def item_runs(item: CaseFields) -> list[Run]:
    return [build_run(run_id, read_spans(protobuf)) for run_id, protobuf in item_traces(item)]


def freeze(actor: Actor, dataset: Dataset, cases: Sequence[CaseFields]) -> DatasetVersion:
    """The dataset's next version. The caller holds the project's lock."""
    version = DatasetVersion(
        project=actor.project,
        dataset=dataset,
        version=(dataset.versions.aggregate(newest=Max("version"))["newest"] or 0) + 1,
        content_hash=version_hash(case.content_hash for case in cases),
        case_count=len(cases),
        created_by=actor.label,
    )
    version.save()
    items = (
        DatasetItem(project=actor.project, version=version, **{name: getattr(case, name) for name in COPIED})
        for case in sorted(cases, key=lambda case: case.case_id)
    )
    DatasetItem.across_projects.bulk_create(items, batch_size=500)
    return version


def freeze_cases(actor: Actor, dataset_id: str, case_ids: Iterable[str]) -> DatasetVersion:
    """A version of cases that have only an id. One with the same content is reused."""
    dataset = open_dataset(actor, dataset_id)
    cases = [
        DraftCase(project=actor.project, dataset=dataset, case_id=case_id, source="An experiment")
        for case_id in sorted(set(case_ids))
    ]
    for case in cases:
        case.content_hash = case_hash(case)
    content_hash = version_hash(case.content_hash for case in cases)
    if equal := dataset_versions(actor.project, dataset_id).filter(content_hash=content_hash).first():
        return equal
    # In the draft too, so that expected values can be added to them for a later version.
    DraftCase.across_projects.bulk_create(cases, batch_size=500, ignore_conflicts=True)
    return freeze(actor, dataset, cases)

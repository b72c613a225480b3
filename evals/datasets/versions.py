"""Look up datasets and their versions, freeze a new version, and compare two versions."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import Exists, Max, OuterRef, Q, QuerySet

from evals.datasets.cases import COPIED, case_hash, changed_fields, version_hash
from evals.datasets.schemas import CaseDifference, DifferenceCounts, case_views
from evals.models import Dataset, DatasetItem, DatasetVersion, DraftCase
from evals.models.datasets import CaseFields
from portal.core.actors import Actor
from portal.core.models import Project
from replayproof.common.refusals import did_you_mean, not_found


def find_dataset(project: Project, dataset_id: str) -> Dataset:
    if found := Dataset.of(project).filter(dataset_id=dataset_id).first():
        return found
    hint = did_you_mean(dataset_id, Dataset.of(project).values_list("dataset_id", flat=True))
    raise not_found("dataset with this id", hint.strip() or "List the datasets, or add cases to make it.")


def get_or_create_dataset(actor: Actor, dataset_id: str) -> Dataset:
    return Dataset.across_projects.get_or_create(
        project=actor.project, dataset_id=dataset_id, defaults={"created_by": actor.label}
    )[0]


def dataset_versions(project: Project, dataset_id: str) -> QuerySet[DatasetVersion]:
    versions = DatasetVersion.of(project).filter(dataset__dataset_id=dataset_id)
    return versions.select_related("dataset").order_by("-version")


def find_dataset_version(project: Project, dataset_id: str, version: int) -> DatasetVersion:
    if found := dataset_versions(project, dataset_id).filter(version=version).first():
        return found
    find_dataset(project, dataset_id)
    newest = dataset_versions(project, dataset_id).first()
    hint = f"Its newest is version {newest.version}." if newest else "Freeze its draft to make version 1."
    raise not_found(f"version {version} of {dataset_id}", hint)


def freeze(actor: Actor, dataset: Dataset, cases: Sequence[CaseFields]) -> DatasetVersion:
    """The caller must hold the project's lock."""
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


def freeze_case_ids(actor: Actor, dataset_id: str, case_ids: Iterable[str]) -> DatasetVersion:
    """Freeze a version whose cases have only an id, or reuse a version that has the same content."""
    dataset = get_or_create_dataset(actor, dataset_id)
    cases = [
        DraftCase(project=actor.project, dataset=dataset, case_id=case_id, source="An experiment")
        for case_id in sorted(set(case_ids))
    ]
    for case in cases:
        case.content_hash = case_hash(case)
    content_hash = version_hash(case.content_hash for case in cases)
    if equal := dataset_versions(actor.project, dataset_id).filter(content_hash=content_hash).first():
        return equal
    # Add them to the draft too, so that people can give them expected values for a later version.
    DraftCase.across_projects.bulk_create(cases, batch_size=500, ignore_conflicts=True)
    return freeze(actor, dataset, cases)


def count_differences(before: QuerySet[Any], after: QuerySet[Any]) -> DifferenceCounts:
    old, new = (dict(cases.values_list("case_id", "content_hash")) for cases in (before, after))
    shared = old.keys() & new.keys()
    changed = sum(old[case_id] != new[case_id] for case_id in shared)
    return DifferenceCounts(
        added=len(new) - len(shared),
        removed=len(old) - len(shared),
        changed=changed,
        unchanged=len(shared) - changed,
    )


def differing_items(before: DatasetVersion, after: DatasetVersion) -> QuerySet[DatasetItem]:
    """One row for each case that differs: the row in `after`, or the one in `before` if it was removed."""
    kept = before.items.filter(case_id=OuterRef("case_id"), content_hash=OuterRef("content_hash"))
    present = after.items.filter(case_id=OuterRef("case_id"))
    return DatasetItem.across_projects.filter(
        Q(~Exists(kept), version=after) | Q(~Exists(present), version=before)
    )


def case_differences(
    actor: Actor, before: DatasetVersion, after: DatasetVersion, rows: Sequence[DatasetItem]
) -> list[CaseDifference]:
    ids = [row.case_id for row in rows]
    old = {item.case_id: item for item in before.items.filter(case_id__in=ids)}
    new = {row.case_id: row for row in rows if row.version_id == after.pk}
    old_views, new_views = (
        {view.case_id: view for view in case_views(actor, side.slug, side.version, list(items.values()))}
        for side, items in ((before, old), (after, new))
    )
    return [
        CaseDifference(
            case_id=case_id,
            change="added" if case_id not in old else "changed" if case_id in new else "removed",
            fields=changed_fields(old[case_id], new[case_id]) if case_id in old and case_id in new else [],
            before=old_views.get(case_id),
            after=new_views.get(case_id),
        )
        for case_id in ids
    ]

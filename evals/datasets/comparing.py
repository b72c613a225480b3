"""What differs between two sets of cases. Cases are matched by id."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from evals.datasets.cases import changed_fields
from evals.datasets.schemas import Difference, DifferenceCounts, case_views
from evals.models import DatasetItem, DatasetVersion
from portal.core.actors import Actor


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
    """A row for each difference: the later item if there is one, else the removed one."""
    kept = before.items.filter(case_id=OuterRef("case_id"), content_hash=OuterRef("content_hash"))
    present = after.items.filter(case_id=OuterRef("case_id"))
    return DatasetItem.across_projects.filter(
        Q(~Exists(kept), version=after) | Q(~Exists(present), version=before)
    )


def differences(
    actor: Actor, before: DatasetVersion, after: DatasetVersion, rows: Sequence[DatasetItem]
) -> list[Difference]:
    ids = [row.case_id for row in rows]
    old = {item.case_id: item for item in before.items.filter(case_id__in=ids)}
    new = {row.case_id: row for row in rows if row.version_id == after.pk}
    old_views, new_views = (
        {view.case_id: view for view in case_views(actor, side.slug, side.version, list(items.values()))}
        for side, items in ((before, old), (after, new))
    )
    return [
        Difference(
            case_id=case_id,
            change="added" if case_id not in old else "changed" if case_id in new else "removed",
            fields=changed_fields(old[case_id], new[case_id]) if case_id in old and case_id in new else [],
            before=old_views.get(case_id),
            after=new_views.get(case_id),
        )
        for case_id in ids
    ]

from django.db.models import QuerySet
from pydantic import Field

from evals.datasets.cases import cases_counted, version_hash
from evals.datasets.comparing import count_differences
from evals.datasets.schemas import DatasetName, VersionView, version_view
from evals.datasets.versions import dataset_versions, find_dataset, freeze
from evals.models import Dataset, DraftCase
from portal.core.actors import Actor
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal


class Frozen(VersionView):
    reused: bool = Field(description="The draft equalled the newest version, so no version was made.")


@register
class FreezeDataset(Write[DatasetName, Frozen]):
    """Freeze a dataset's draft as its next version, which can never change."""

    name = "freeze_dataset"
    route = "/evaluation/datasets/{dataset_id}/versions"
    command = "evals datasets freeze"
    scopes = (Scope.EVALS_WRITE,)
    input = DatasetName
    output = Frozen

    def plan(self, actor: Actor, arguments: DatasetName) -> Plan:
        dataset = find_dataset(actor.project, arguments.dataset_id)
        newest, cases = (
            dataset_versions(actor.project, dataset.dataset_id).first(),
            _to_freeze(dataset).count(),
        )
        if not cases:
            raise Refusal("dataset_empty", "The draft holds no case. Add some, then freeze it.")
        content_hash = _draft_hash(dataset)
        before = None
        if newest:
            before = {
                "version": newest.version,
                "cases": newest.case_count,
                "content_hash": newest.content_hash,
            }
            if newest.content_hash == content_hash:
                effect = f"No version is made: the draft equals version {newest.version}."
                return Plan(before=before, proposed=before, effects=[effect])
        number = newest.version + 1 if newest else 1
        effects = [
            f"Version {number} of {dataset} is made, with {cases_counted(cases)}. It can never change."
        ]
        if newest:
            counts = count_differences(newest.items.all(), _to_freeze(dataset))
            effects.append(f"Against version {newest.version}: {counts}.")
        if bare := _to_freeze(dataset).filter(evidence=None).count():
            effects.append(f"With no recorded conversation: {cases_counted(bare)}.")
        if erased := dataset.draft.exclude(erasure=None).count():
            effects.append(f"Erased, and so left out: {cases_counted(erased)}.")
        proposed = {"version": number, "cases": cases, "content_hash": content_hash}
        return Plan(before=before, proposed=proposed, effects=effects)

    def outline(self, actor: Actor, arguments: DatasetName) -> Plan:
        dataset = find_dataset(actor.project, arguments.dataset_id)
        effect = f"The draft of {dataset} becomes its next version, unless it equals the newest one."
        return Plan(before=None, proposed=arguments.model_dump(), effects=[effect])

    def apply(self, actor: Actor, arguments: DatasetName) -> Frozen:
        dataset = find_dataset(actor.project, arguments.dataset_id)
        newest = dataset_versions(actor.project, dataset.dataset_id).first()
        equal = newest if newest and newest.content_hash == _draft_hash(dataset) else None
        version = equal or freeze(actor, dataset, list(_to_freeze(dataset)))
        return Frozen(**dict(version_view(actor, version)), reused=equal is not None)

    def summarise(self, arguments: DatasetName, receipt: Frozen) -> str:
        if receipt.reused:
            return f"Found the draft of {receipt.dataset_id} equal to version {receipt.version}."
        return f"Froze {cases_counted(receipt.cases)} as version {receipt.version} of {receipt.dataset_id}."


def _to_freeze(dataset: Dataset) -> QuerySet[DraftCase]:
    return dataset.draft.filter(erasure=None)


def _draft_hash(dataset: Dataset) -> str:
    return version_hash(_to_freeze(dataset).values_list("content_hash", flat=True))

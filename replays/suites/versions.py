"""Find a suite's version by its id or its dataset's, store a new one, and read its files back."""

from collections.abc import Mapping
from typing import Annotated, Self

from django.db import transaction
from django.db.models import QuerySet
from pydantic import Field, model_validator

from evals.datasets.versions import dataset_versions, find_dataset, find_dataset_version
from evals.evaluators.schemas import EvaluatorId, Version
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.registry.arguments import Arguments
from replayproof.common.refusals import did_you_mean, not_found
from replays.engine.scenes.bundles import Bundle
from replays.models import Suite, SuiteScene, pack, unpack
from replays.suites.dataset_scenes import ConvertedDataset, convert_dataset

SuiteId = Annotated[EvaluatorId, Field(description="The suite's name.")]


class SuiteName(Arguments):
    suite_id: EvaluatorId | None = Field(None, description="A suite of uploaded scenes.")
    dataset_id: EvaluatorId | None = Field(None, description="A dataset, in place of a suite.")

    @model_validator(mode="after")
    def _require_one(self) -> Self:
        if (self.suite_id is None) == (self.dataset_id is None):
            raise ValueError("Give either suite_id or dataset_id.")
        return self

    @property
    def name(self) -> str:
        return self.suite_id or self.dataset_id or ""


class SuiteRef(SuiteName):
    version: Version = Field(description="An exact version number.")

    def __str__(self) -> str:
        return f"{'dataset ' * bool(self.dataset_id)}{self.name} version {self.version}"


class SuiteChoice(SuiteName):
    """A suite whose version may be left out. It is for reads, whose answers say which version they found."""

    version: Version | None = Field(None, description="By default, the newest.")

    def exact(self, project: Project) -> SuiteRef:
        version = self.version or _newest(project, self)
        return SuiteRef(suite_id=self.suite_id, dataset_id=self.dataset_id, version=version)


def suite_versions(project: Project, suite_id: str, *, from_dataset: bool = False) -> QuerySet[Suite]:
    return Suite.of(project).filter(suite_id=suite_id, from_dataset=from_dataset).order_by("-version")


def stored_suite(project: Project, ref: SuiteRef) -> Suite | None:
    """The stored version, or None for a dataset version that has not been replayed yet."""
    versions = suite_versions(project, ref.name, from_dataset=bool(ref.dataset_id))
    if (found := versions.filter(version=ref.version).first()) or ref.dataset_id:
        return found
    raise not_found(f"version {ref.version} of {ref.name}", f"Its newest is version {_newest(project, ref)}.")


def convert_version(project: Project, ref: SuiteRef) -> ConvertedDataset:
    return convert_dataset(find_dataset_version(project, ref.name, ref.version))


def describe_suite(project: Project, ref: SuiteRef) -> tuple[int, dict[str, str]]:
    """The number of scenes, and for each case that has none the reason. Nothing is stored."""
    if suite := stored_suite(project, ref):
        return suite.scenes.count(), suite.left_out
    converted = convert_version(project, ref)
    return len(converted.bundle.scenes), converted.left_out


@transaction.atomic
def resolve_suite(actor: Actor, ref: SuiteRef) -> Suite:
    actor.project.lock()
    if suite := stored_suite(actor.project, ref):
        return suite
    converted = convert_version(actor.project, ref)
    return store_suite(actor, ref.name, ref.version, converted.bundle, converted.left_out)


def _newest(project: Project, named: SuiteName) -> int:
    if named.dataset_id:
        find_dataset(project, named.name)
        if frozen := dataset_versions(project, named.name).first():
            return frozen.version
        raise not_found(f"version of {named.name}", "Freeze its draft to make version 1.")
    if suite := suite_versions(project, named.name).first():
        return suite.version
    known = Suite.of(project).filter(from_dataset=False).values_list("suite_id", flat=True).distinct()
    hint = did_you_mean(named.name, known).strip() or "List the suites, or run `replayproof scenes upload`."
    raise not_found("suite with this id", hint)


def store_suite(
    actor: Actor, suite_id: str, version: int, bundle: Bundle, left_out: Mapping[str, str] | None = None
) -> Suite:
    """Call this with the project locked. A dataset's suite must pass `left_out`, even if it is empty."""
    suite = Suite.across_projects.create(
        project=actor.project,
        suite_id=suite_id,
        version=version,
        from_dataset=left_out is not None,
        left_out=dict(left_out or {}),
        content_hash=bundle.content_hash(),
        packed_tools=pack(bundle.tools),
        created_by=actor.label,
    )
    # Lists show the newest row first, so inserting in reverse makes them alphabetical.
    SuiteScene.across_projects.bulk_create(
        (
            SuiteScene(project=actor.project, suite=suite, name=name, packed_files=pack(bundle.scenes[name]))
            for name in sorted(bundle.scenes, reverse=True)
        ),
        batch_size=100,
    )
    return suite


def bundle_of(suite: Suite) -> Bundle:
    scenes = SuiteScene.across_projects.filter(suite=suite).order_by("name")
    return Bundle(unpack(suite.packed_tools), {scene.name: scene.files for scene in scenes})

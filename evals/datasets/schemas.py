"""The arguments and answers that several dataset operations share."""

import operator
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from evals.datasets.cases import cases_with_hidden_labels
from evals.evaluators.schemas import EvaluatorId, Version
from evals.models import DatasetVersion
from evals.models.datasets import CaseFields
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.registry.arguments import Arguments

DatasetId = Annotated[EvaluatorId, Field(description="The dataset's name.")]
CaseId = Annotated[str, StringConstraints(min_length=1, max_length=200)]
OnConflict = Literal["skip", "replace", "replace_keep_expected"]


class DatasetName(Arguments):
    dataset_id: DatasetId


class DatasetRef(Arguments):
    dataset_id: DatasetId
    version: Version = Field(description="An exact version number.")

    def __str__(self) -> str:
        return f"{self.dataset_id} version {self.version}"


class IntoDataset(DatasetName):
    on_conflict: OnConflict | None = Field(
        None,
        description="For an id that the draft holds with another input, or has changed since its row was "
        "exported, which is otherwise refused: skip it, replace the case and what it expects, or replace "
        "its input and keep what it expects.",
        exclude_if=operator.not_,
    )


class DraftOrVersion(DatasetName):
    version: Version | None = Field(None, description="An exact version number. Without it, the draft.")


class DraftCaseRef(DatasetName):
    case_id: CaseId


class DatasetView(BaseModel):
    dataset_id: str
    draft_cases: int
    newest_version: int | None = Field(description="Null until the draft is frozen.")
    created_by: str
    created_at: datetime
    url: str


class DatasetVersionView(BaseModel):
    dataset_id: str
    version: int
    content_hash: str = Field(description="SHA-256 of the cases alone: the same in any project.")
    frozen_hash: str | None = Field(None, description="Its content hash before cases were erased from it.")
    cases: int
    created_by: str
    created_at: datetime
    url: str


class DatasetCaseView(BaseModel):
    case_id: str
    input: str | None
    expected_output: str | None
    expected_calls: list[dict[str, Any]] | None = Field(description="An empty list expects no call.")
    expected_label: str | None
    label_hidden: bool = Field(description="You have yet to review its source blind, so no label is shown.")
    attributes: dict[str, Any]
    evidence_digest: str | None = Field(
        description="The hash of its copy of the spans. Null when it has none."
    )
    content_hash: str
    source: str
    subject_kind: SubjectKind | None
    subject_ref: str | None
    run_revisions: dict[str, int]
    erased: bool = Field(False, description="Whether its content was erased. `source` says when and why.")
    proof_url: str


class CaseDifference(BaseModel):
    case_id: str
    change: Literal["added", "removed", "changed"]
    fields: list[str] = Field(description="What differs in a changed case.")
    before: DatasetCaseView | None
    after: DatasetCaseView | None


class DifferenceCounts(BaseModel):
    added: int
    removed: int
    changed: int
    unchanged: int

    def __str__(self) -> str:
        return ", ".join(f"{number:,} {change}" for change, number in self)


class CasesAdded(BaseModel):
    dataset_id: str
    added: int
    updated: int = Field(description="Cases that the draft held with other content.")
    unchanged: int = Field(description="Cases that the draft held already.")
    replaced: int = Field(0, description="Cases in conflict that were changed.")
    skipped: int = Field(0, description="Left out, since they conflict with the draft's cases.")
    draft_cases: int
    url: str

    def __str__(self) -> str:
        usual = f"{self.added:,} new, {self.updated:,} updated, {self.unchanged:,} already there"
        rare = (("replaced", self.replaced), ("skipped", self.skipped))
        return usual + "".join(f", {count:,} {name}" for name, count in rare if count)


def dataset_version_view(actor: Actor, version: DatasetVersion) -> DatasetVersionView:
    url = actor.base_url + page_url(actor, "dataset_version", version.slug, version.version)
    return DatasetVersionView.model_validate(
        vars(version) | version.ref | {"cases": version.case_count, "url": url}
    )


def case_views(
    actor: Actor, dataset_id: str, version: int | None, cases: Sequence[CaseFields]
) -> list[DatasetCaseView]:
    hidden = cases_with_hidden_labels(actor, cases)

    def view(case: CaseFields) -> DatasetCaseView:
        path = page_url(actor, "dataset_case", dataset_id, version=version, case_id=case.case_id)
        shown = {"proof_url": actor.base_url + path, "label_hidden": case.case_id in hidden}
        shown["erased"] = case.erasure_id is not None
        withheld = {"expected_label": None} if case.case_id in hidden else {}
        return DatasetCaseView.model_validate(vars(case) | shown | withheld)

    return [view(case) for case in cases]

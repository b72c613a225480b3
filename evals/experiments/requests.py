"""What the experiment operations take."""

from collections.abc import Hashable, Iterable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from evals.datasets.versions import DatasetRef
from evals.evaluators.schemas import EvaluatorId, EvaluatorRef
from portal.core.pagination import Paged
from portal.core.registry.arguments import Arguments, Name
from portal.runs.attributes import AttributeName, attribute_text
from portal.runs.filters import RunSelection, Text

MAX_VARIANTS = 10
MAX_EVALUATORS = 10
MAX_TRIALS = 20_000
LONGEST_CASE_ID = 200


def _as_case_id(given: Any) -> Any:
    return attribute_text(given) or given


CaseId = Annotated[
    str, StringConstraints(min_length=1, max_length=LONGEST_CASE_ID), BeforeValidator(_as_case_id)
]


def _repeats(values: Iterable[Hashable]) -> bool:
    listed = list(values)
    return len(set(listed)) < len(listed)


class BoundRun(Arguments):
    case_id: CaseId
    run_id: Text


class NewVariant(Arguments):
    name: Name
    filter: RunSelection | None = Field(None, description="Its runs. An empty filter matches every run.")
    case_attribute: AttributeName | None = Field(None, description="In place of the experiment's.")
    runs: list[BoundRun] | None = Field(
        None, min_length=1, max_length=MAX_TRIALS, description="In place of a filter."
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.runs and (self.filter is not None or self.case_attribute):
            raise ValueError("Give either runs, or a filter and a case_attribute.")
        return self


class ExperimentRef(Arguments):
    experiment_id: EvaluatorId = Field(description="The experiment's name.")


class NewExperiment(ExperimentRef):
    description: str = Field("", max_length=2000)
    dataset: DatasetRef | None = None
    case_attribute: AttributeName | None = Field(
        None, description="The run attribute that names a run's case. With no dataset, its values become one."
    )
    variants: list[NewVariant] = Field(
        min_length=1,
        max_length=MAX_VARIANTS,
        description="Each is {name, filter} or {name, runs: [{case_id, run_id}]}. The first is the baseline.",
    )
    evaluators: list[EvaluatorRef] = Field(
        min_length=1, max_length=MAX_EVALUATORS, description="Each is {evaluator_id, version}."
    )
    # Left out when false, so that stored idempotency keys still match the digest of their request.
    rescore: bool = Field(
        False,
        description="Whether runs with a stale result are scored again.",
        exclude_if=lambda asked: not asked,
    )

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not self.dataset and not self.case_attribute:
            raise ValueError("Give a dataset, or a case_attribute whose values are the cases.")
        if _repeats(variant.name for variant in self.variants):
            raise ValueError("Two variants have the same name. Rename one.")
        if _repeats(self.evaluators):
            raise ValueError("An evaluator version is given twice. Remove one.")
        return self


class BindingQuery(ExperimentRef, Paged):
    variant: Name | None = None
    case_id: CaseId | None = None


class CaseQuery(ExperimentRef, Paged):
    evaluator: Text | None = Field(None, description="As EVALUATOR_ID@VERSION. By default, the first.")
    variant: Name | None = Field(
        None, description="The one to compare with the baseline. By default, each case's worst."
    )

"""Fixes an experiment's bindings, and hands its scoring to the workers as one backfill an evaluator."""

import re
from collections.abc import Sequence

from evals.backfills.operations import SubjectsToScore, queue_backfill
from evals.datasets.versions import freeze_cases
from evals.experiments.binding import Design
from evals.experiments.costing import wake_costing
from evals.experiments.outcomes import expectations
from evals.experiments.requests import NewExperiment
from evals.models import Binding, EvaluatorVersion, Experiment, Variant
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor


def dataset_name(case_attribute: str | None) -> str:
    return f"cases-by-{re.sub(r'[^A-Za-z0-9_.-]+', '-', case_attribute or '')}"[:64]


def to_score(found: Design, version: EvaluatorVersion) -> SubjectsToScore:
    """A run that is in several variants is scored once, unless their cases expect different things of it."""
    expected = expectations(found.dataset, version) if found.dataset else {}
    digests = {case: each.digest for case, each in expected.items()}
    wanted = {
        (each.run.run_id, digests.get(each.case_id)): expected.get(each.case_id)
        for variant in found.variants
        for each in variant.bindings
        # A free rule may find a forbidden call in an invalid trial. A judge's word on one would not count.
        if each.valid or not version.is_paid
    }
    return [(run_id, expectation) for (run_id, _), expectation in wanted.items()]


def start_experiment(
    actor: Actor, asked: NewExperiment, found: Design, versions: Sequence[EvaluatorVersion]
) -> Experiment:
    dataset = found.dataset or freeze_cases(actor, dataset_name(asked.case_attribute), found.cases)
    experiment = Experiment.across_projects.create(
        project=actor.project,
        experiment_id=asked.experiment_id,
        description=asked.description,
        dataset_version=dataset,
        case_attribute=asked.case_attribute,
        origin=actor.origin,
        requested_by=actor.label,
    )
    for bound in found.variants:
        wanted = bound.asked.filter.model_dump(mode="json", exclude_none=True) if bound.asked.filter else {}
        variant = Variant.across_projects.create(
            project=actor.project,
            experiment=experiment,
            name=bound.asked.name,
            filter=None if bound.asked.runs else wanted,
            case_attribute=bound.attribute,
            without_case=bound.without_case,
            outside_dataset=bound.outside_dataset,
        )
        for binding in bound.bindings:
            binding.variant = variant
        Binding.across_projects.bulk_create(bound.bindings, batch_size=500)
    chosen_by = {"experiment": asked.experiment_id}
    experiment.backfills.set(
        [
            queue_backfill(actor, each, SubjectKind.RUN, chosen_by, to_score(found, each), asked.rescore)
            for each in versions
        ]
    )
    wake_costing()
    return experiment

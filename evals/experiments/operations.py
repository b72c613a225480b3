"""The writes on experiments: create one, and cancel its scoring."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evals.backfills.operations import SubjectsToScore, cancel_backfill, queue_backfill, unscored_among
from evals.budgets.judge_requests import (
    EXAMPLES_TRIED,
    PreparedRequest,
    current_refusal,
    describe_work,
    paid_effects,
    prepare_request,
    request_preview,
)
from evals.datasets.versions import freeze_case_ids
from evals.evaluators.queries import find_version
from evals.experiments.bindings import (
    PlannedExperiment,
    PlannedVariant,
    backfills_of,
    find_experiment,
    plan_bindings,
)
from evals.experiments.report import experiment_report
from evals.experiments.schemas import ExperimentRef, ExperimentReport, NewExperiment, NewVariant
from evals.experiments.tasks import wake_costing
from evals.experiments.trials import expectations
from evals.models import Binding, EvaluatorVersion, Experiment, Variant
from evals.results.subjects import kind_cautions, load_subjects, search_cautions
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import in_words
from portal.core.actors import Actor
from portal.core.pages.template_tags import phrase
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted


@register
class CreateExperiment(Write[NewExperiment, ExperimentReport]):
    """Compare recorded configurations on the same cases. The workers score what has no result yet."""

    name = "create_experiment"
    route = "/evaluation/experiments"
    command = "evals experiments create"
    scopes = (Scope.EVALS_WRITE,)

    def outline(self, actor: Actor, arguments: NewExperiment) -> Plan:
        if Experiment.of(actor.project).filter(experiment_id=arguments.experiment_id).exists():
            message = f"{arguments.experiment_id} exists, and an experiment never changes. Choose another id."
            raise Refusal("experiment_exists", message, 409, field="experiment_id")
        versions = _versions(actor, arguments)
        effects = [
            "The runs that match when you confirm are bound for good. Stored results are reused"
            + (", but stale ones are scored again." if arguments.rescore else "."),
        ]
        for version in versions:
            notes = [
                *(paid_effects(version) if version.is_paid else ()),
                *kind_cautions(version, SubjectKind.RUN),
            ]
            effects += [f"{version}: {note}" for note in notes]
        if not any(version.is_paid for version in versions):
            effects.append("No model is called.")
        proposed = arguments.model_dump(mode="json", exclude_defaults=True, exclude={"variants"})
        variants = [_variant_in_words(variant) for variant in arguments.variants]
        return Plan(before=None, proposed=proposed | {"variants": variants}, effects=effects)

    def plan(self, actor: Actor, arguments: NewExperiment) -> Plan:
        outline, found = self.outline(actor, arguments), plan_bindings(actor, arguments)
        frozen = f"a version of the dataset {dataset_name(arguments.case_attribute)}"
        # Counts stay out of `proposed`, or a project that keeps receiving traces could never confirm.
        counts = [
            f"It covers {counted(len(found.cases), 'case')}, "
            + (f"from {found.dataset}." if found.dataset else f"frozen as {frozen}."),
            *(_describe_bindings(actor, variant, found) for variant in found.variants),
        ]
        return replace(outline, effects=counts + outline.effects)

    def illustrate(self, actor: Actor, arguments: NewExperiment) -> dict[str, Any]:
        judges = [each for each in _versions(actor, arguments) if each.is_paid]
        if not judges or not actor.reads_traces:
            return {}
        found, costs = plan_bindings(actor, arguments), []
        example: dict[str, Any] = {}
        for judge in judges:
            wanted = runs_to_score(found, judge)
            unscored = unscored_among(judge, SubjectKind.RUN, wanted, arguments.rescore)
            costs.append(f"{judge}: {describe_work(judge, SubjectKind.RUN, len(wanted), len(unscored))}")
            example = example or _example_request(actor, judge, unscored)
        return {"costs": costs, **example}

    def apply(self, actor: Actor, arguments: NewExperiment) -> ExperimentReport:
        found, versions = plan_bindings(actor, arguments), _versions(actor, arguments)
        return experiment_report(actor, start_experiment(actor, arguments, found, versions))

    def summarise(self, arguments: NewExperiment, receipt: ExperimentReport) -> str:
        sizes = f"{counted(len(receipt.variants), 'variant')} on {counted(receipt.cases, 'case')}"
        return f"Started the experiment {receipt.experiment_id}: {sizes}."


@register
class CancelExperiment(Write[ExperimentRef, ExperimentReport]):
    """Stop an experiment's scoring. What it has scored stays, and the rest is reported as missing."""

    name = "cancel_experiment"
    route = "/evaluation/experiments/{experiment_id}/cancel"
    command = "evals experiments cancel"
    scopes = (Scope.EVALS_WRITE,)
    limited = False

    def plan(self, actor: Actor, arguments: ExperimentRef) -> Plan:
        find_experiment(actor.project, arguments.experiment_id)
        effect = "Runs that no worker has begun are left unscored. Calls that are under way still end."
        return Plan(before=None, proposed=arguments.model_dump(), effects=[effect])

    def apply(self, actor: Actor, arguments: ExperimentRef) -> ExperimentReport:
        experiment = find_experiment(actor.project, arguments.experiment_id)
        for backfill in backfills_of(experiment):
            cancel_backfill(actor.project, backfill.backfill_id, "The experiment was cancelled.")
        return experiment_report(actor, experiment)

    def summarise(self, arguments: ExperimentRef, receipt: ExperimentReport) -> str:
        return f"Cancelled the experiment {receipt.experiment_id}."


def start_experiment(
    actor: Actor, request: NewExperiment, found: PlannedExperiment, versions: Sequence[EvaluatorVersion]
) -> Experiment:
    dataset = found.dataset or freeze_case_ids(actor, dataset_name(request.case_attribute), found.cases)
    experiment = Experiment.across_projects.create(
        project=actor.project,
        experiment_id=request.experiment_id,
        description=request.description,
        dataset_version=dataset,
        case_attribute=request.case_attribute,
        origin=actor.origin,
        requested_by=actor.label,
    )
    for bound in found.variants:
        variant = Variant.across_projects.create(
            project=actor.project,
            experiment=experiment,
            name=bound.request.name,
            filter=None if bound.request.runs else _filter_as_json(bound.request),
            case_attribute=bound.attribute,
            without_case=bound.without_case,
            outside_dataset=bound.outside_dataset,
        )
        for binding in bound.bindings:
            binding.variant = variant
        Binding.across_projects.bulk_create(bound.bindings, batch_size=500)
    chosen_by = {"experiment": request.experiment_id}
    experiment.backfills.set(
        queue_backfill(actor, each, SubjectKind.RUN, chosen_by, runs_to_score(found, each), request.rescore)
        for each in versions
    )
    wake_costing()
    return experiment


def dataset_name(case_attribute: str | None) -> str:
    return f"cases-by-{re.sub(r'[^A-Za-z0-9_.-]+', '-', case_attribute or '')}"[:64]


def runs_to_score(found: PlannedExperiment, version: EvaluatorVersion) -> SubjectsToScore:
    """The runs for one evaluator's backfill. A run is listed once for each thing expected of it."""
    expected = expectations(found.dataset, version) if found.dataset else {}
    digests = {case: each.digest for case, each in expected.items()}
    wanted = {
        (each.run.run_id, digests.get(each.case_id)): expected.get(each.case_id)
        for variant in found.variants
        for each in variant.bindings
        # A rule is free and may find a forbidden call in an invalid trial. A judge costs money, and its score
        # for such a trial would not count.
        if each.valid or not version.is_paid
    }
    return [(run_id, expectation) for (run_id, _), expectation in wanted.items()]


def _versions(actor: Actor, arguments: NewExperiment) -> list[EvaluatorVersion]:
    versions = [find_version(actor.project, **each.model_dump()) for each in arguments.evaluators]
    for version in versions:
        if version.scorer.expects and not arguments.dataset:
            message = (
                f"{version} compares with a case's {in_words(version.scorer.expects)}, and cases made from "
                "an attribute have none. Give a dataset."
            )
            raise Refusal("case_required", message, 422, field="dataset")
    return versions


def _example_request(actor: Actor, judge: EvaluatorVersion, unscored: SubjectsToScore) -> dict[str, Any]:
    for ref, expected in () if current_refusal(judge) else unscored[:EXAMPLES_TRIED]:
        for subject in load_subjects(actor.project, SubjectKind.RUN, [ref]):
            outgoing = prepare_request(judge, replace(subject, expected=expected))
            if isinstance(outgoing, PreparedRequest):
                return request_preview(actor, ref, outgoing)
    return {}


def _describe_bindings(actor: Actor, variant: PlannedVariant, found: PlannedExperiment) -> str:
    runs, cases = counted(len(variant.bindings), "run"), counted(len(variant.cases), "case")
    sentences = [f"{variant.request.name}: {runs} on {cases}."]
    if empty := len(found.cases - variant.cases):
        sentences.append(f"Counted as missing: {counted(empty, 'case')} with no run.")
    if invalid := sum(not each.valid for each in variant.bindings):
        trials = counted(invalid, "invalid trial")
        sentences.append(f"Counted as missing, unless the agent did something forbidden: {trials}.")
    return " ".join([*sentences, *search_cautions(actor, variant.request.filter), *variant.left_out])


def _filter_as_json(variant: NewVariant) -> dict[str, Any]:
    return variant.filter.model_dump(mode="json", exclude_none=True) if variant.filter else {}


def _variant_in_words(variant: NewVariant) -> str:
    if variant.runs:
        return f"{variant.name}: {counted(len(variant.runs), 'run')} by id"
    wanted = _filter_as_json(variant)
    by = f", cases by {variant.case_attribute}" if variant.case_attribute else ""
    return f"{variant.name}: {phrase(wanted) if wanted else 'every run'}{by}"

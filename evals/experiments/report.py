from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Exists, OuterRef, Prefetch, QuerySet

from evals.backfills.queries import BackfillView, backfill_views
from evals.experiments import figures
from evals.experiments.attempts import Attempt, attempts_of, erased_before_binding
from evals.experiments.comparison import comparison
from evals.experiments.costing import uncosted
from evals.experiments.finding import experiments_of
from evals.experiments.outcomes import Scores
from evals.experiments.schemas import (
    Comparison,
    ExperimentSummary,
    MetricView,
    Progress,
    Report,
    Usage,
    VariantView,
)
from evals.models import Backfill, BackfillBatch, EvaluatorVersion, Experiment, Variant
from evals.results.blind_review import TOTALS, blinding
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.routes import page_url


def with_parts(project: Project) -> QuerySet[Experiment]:
    """What `summary` reads."""
    batches = BackfillBatch.objects.filter(
        backfill__in=Experiment.backfills.through.objects.filter(experiment=OuterRef(OuterRef("pk"))).values(
            "backfill"
        ),
    )
    scoring, missed = batches.filter(finished_at=None), batches.exclude(failure=None, refused=0)
    costing = uncosted().filter(variant__experiment=OuterRef("pk"))
    return (
        experiments_of(project)
        .annotate(scoring=Exists(scoring), costing=Exists(costing), incomplete=Exists(missed))
        .prefetch_related(
            Prefetch("variants", Variant.across_projects.order_by("pk")),
            Prefetch("backfills", Backfill.across_projects.select_related("evaluator").order_by("pk")),
        )
    )


def summary(actor: Actor, experiment: Experiment) -> ExperimentSummary:
    running = vars(experiment)["scoring"] or vars(experiment)["costing"]
    derived = {
        "status": "running" if running else "done",
        "dataset": experiment.dataset_version.ref,
        "cases": experiment.dataset_version.case_count,
        "variant_names": [variant.name for variant in experiment.variants.all()],
        "evaluators": [backfill.evaluator.ref for backfill in experiment.backfills.all()],
        "proof_url": actor.base_url + page_url(actor, "experiment", experiment.experiment_id),
    }
    return ExperimentSummary.model_validate(vars(experiment) | derived)


def report(actor: Actor, found: Experiment) -> Report:
    # The status is read first, so that a report which says done has every score.
    experiment = with_parts(actor.project).get(pk=found.pk)
    brief, hidden = summary(actor, experiment), blinding.hidden_from(actor, TOTALS)
    variants, backfills = list(experiment.variants.all()), list(experiment.backfills.all())
    metrics: dict[str, list[MetricView]] = defaultdict(list)
    comparisons = []
    attempts = {variant.name: attempts_of(variant, experiment.created_at) for variant in variants}
    erased = {
        variant.name: erased_before_binding(variant, experiment.created_at).exists() for variant in variants
    }
    replays = {name for name, each in attempts.items() if all(attempt.is_trial for attempt in each)}
    for version in (backfill.evaluator for backfill in backfills):
        scores = Scores(experiment, version, hidden)
        outcomes = {variant.name: scores.outcomes(variant, attempts[variant.name]) for variant in variants}
        about: dict[str, Any] = {"evaluator": version.ref}
        for name, each in outcomes.items():
            metrics[name].append(MetricView(**about, metric_name=version.metric_name, **figures.metric(each)))
        baseline, *others = outcomes
        # A test on the scores so far would invite stopping when it looks good.
        for name in others if brief.status == "done" else ():
            compared = comparison(
                outcomes[baseline],
                outcomes[name],
                erased=erased[baseline] or erased[name],
                is_replay=name in replays,
                pass_or_fail=_scores_only_0_or_1(version),
            )
            comparisons.append(Comparison(**about, baseline=baseline, variant=name, **compared))
    return Report(
        **dict(brief),
        content_hash=experiment.dataset_version.content_hash,
        case_attribute=experiment.case_attribute,
        progress=_progress(views := backfill_views(backfills)),
        backfills=views,
        variants=[
            _variant(variant, metrics[variant.name], attempts[variant.name], attempts[variants[0].name])
            for variant in variants
        ],
        comparisons=comparisons,
    )


def _scores_only_0_or_1(version: EvaluatorVersion) -> bool:
    config = version.rule.config
    levels = {level["score"] for level in config.get("levels", ())}
    return config.get("aggregation") != "mean" and levels <= {0, 1}


def _progress(views: Sequence[BackfillView]) -> Progress:
    return Progress(**{name: sum(getattr(view, name) for view in views) for name in Progress.model_fields})


def _variant(
    variant: Variant, metrics: list[MetricView], own: Sequence[Attempt], baseline: Sequence[Attempt]
) -> VariantView:
    finished = _finished_cases(own)
    # The cases that it did not finish may be the costly ones.
    shared = [each for each in baseline if each.case_id in finished]
    narrower = shared and _finished_cases(baseline) - finished
    return VariantView(
        **dict(_usage(own)),
        name=variant.name,
        filter=variant.filter,
        case_attribute=variant.case_attribute,
        trials=sum(each.binding is not None for each in own),
        crashed=sum(each.conduct.crashed for each in own),
        unfinished=sum(not (each.conduct.crashed or each.conduct.ran_to_its_end) for each in own),
        cases_finished=len(finished),
        runs_without_case=variant.without_case,
        runs_outside_dataset=variant.outside_dataset,
        metrics=metrics,
        baseline_on_its_cases=_usage(shared) if narrower else None,
    )


def _finished_cases(attempts: Sequence[Attempt]) -> set[str]:
    return {each.case_id for each in attempts if each.conduct.ran_to_its_end}


def _usage(attempts: Sequence[Attempt]) -> Usage:
    """An agent that dies early is cheap and quick, so only whole trials count."""
    whole = [each.binding for each in attempts if each.binding and each.conduct.ran_to_its_end]
    left_out = len(attempts) - len(whole)
    return Usage(
        cost_usd=figures.amount([trial.cost_usd for trial in whole], left_out),
        costs_from_prices=sum(trial.cost_source == "price" for trial in whole),
        total_tokens=figures.amount([trial.total_tokens for trial in whole], left_out),
        latency_ms=figures.amount([trial.duration_ms for trial in whole], left_out),
    )

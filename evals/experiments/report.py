"""Build an experiment's report, and its grid of cases by variant."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil, fsum
from statistics import fmean, median
from typing import Any, get_args

from django.db.models import Exists, OuterRef, Prefetch, QuerySet

from evals.backfills.queries import backfill_views
from evals.experiments.bindings import backfills_of, experiments_of, find_variant, variants_of
from evals.experiments.comparison import SAME, CaseComparison, CaseTrials, compare_variants
from evals.experiments.schemas import (
    AmountSummary,
    CaseChange,
    ExperimentCaseQuery,
    ExperimentCaseView,
    ExperimentProgress,
    ExperimentReport,
    ExperimentSummary,
    ExperimentTrialView,
    MissingScores,
    VariantCell,
    VariantComparison,
    VariantMetric,
    VariantUsage,
    VariantView,
)
from evals.experiments.tasks import bindings_without_cost
from evals.experiments.trials import (
    ExperimentScores,
    TrialScore,
    VariantTrial,
    erased_before_binding,
    trials_of,
)
from evals.models import Backfill, BackfillBatch, Binding, EvaluatorVersion, Experiment, Variant
from evals.results.blind_review import TOTALS, blinding
from evals.scoring.verdict import PassRate
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.routes import page_url
from portal.core.pagination import Pagination, cursor_at, read_cursor
from portal.core.registry.receipts import digest
from portal.stats.intervals import clustered_mean, pass_hat_k
from portal.stats.significance import group_by_case
from replayproof.common.refusals import not_found

LARGEST_K = 20

# One case's trials, by the name of the variant.
TrialsByVariant = dict[str, CaseTrials]


def experiments_with_status(project: Project) -> QuerySet[Experiment]:
    """These rows have what `experiment_summary` reads."""
    links = Experiment.backfills.through.objects.filter(experiment=OuterRef(OuterRef("pk")))
    batches = BackfillBatch.objects.filter(backfill__in=links.values("backfill"))
    scoring, missed = batches.filter(finished_at=None), batches.exclude(failure=None, refused=0)
    costing = bindings_without_cost().filter(variant__experiment=OuterRef("pk"))
    return (
        experiments_of(project)
        .annotate(scoring=Exists(scoring), costing=Exists(costing), incomplete=Exists(missed))
        .prefetch_related(
            Prefetch("variants", Variant.across_projects.order_by("pk")),
            Prefetch("backfills", Backfill.across_projects.select_related("evaluator").order_by("pk")),
        )
    )


def experiment_summary(actor: Actor, experiment: Experiment) -> ExperimentSummary:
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


def experiment_report(actor: Actor, found: Experiment) -> ExperimentReport:
    # The status is read before the scores, so that a report which says it is done has all of them.
    experiment = experiments_with_status(actor.project).get(pk=found.pk)
    brief, hidden = experiment_summary(actor, experiment), blinding.hidden_from(actor, TOTALS)
    variants, backfills = list(experiment.variants.all()), list(experiment.backfills.all())
    metrics: dict[str, list[VariantMetric]] = defaultdict(list)
    comparisons = []
    attempts = {variant.name: trials_of(variant, experiment.created_at) for variant in variants}
    erased = {
        variant.name: erased_before_binding(variant, experiment.created_at).exists() for variant in variants
    }
    replays = {name for name, each in attempts.items() if all(attempt.is_from_replay for attempt in each)}
    for version in (backfill.evaluator for backfill in backfills):
        scores = ExperimentScores(experiment, version, hidden)
        outcomes = {variant.name: scores.outcomes(variant, attempts[variant.name]) for variant in variants}
        about: dict[str, Any] = {"evaluator": version.ref}
        for name, each in outcomes.items():
            metrics[name].append(
                VariantMetric(**about, metric_name=version.metric_name, **metric_figures(each))
            )
        baseline, *others = outcomes
        # An early p-value would tempt people to stop the experiment when it looks good.
        for name in others if brief.status == "done" else ():
            compared = compare_variants(
                outcomes[baseline],
                outcomes[name],
                erased=erased[baseline] or erased[name],
                is_replay=name in replays,
                pass_or_fail=version.scorer.scores_only_0_or_1,
            )
            comparisons.append(VariantComparison(**about, baseline=baseline, variant=name, **compared))
    views = backfill_views(backfills)
    progress = {name: sum(getattr(view, name) for view in views) for name in ExperimentProgress.model_fields}
    return ExperimentReport(
        **dict(brief),
        content_hash=experiment.dataset_version.content_hash,
        case_attribute=experiment.case_attribute,
        progress=ExperimentProgress(**progress),
        backfills=views,
        variants=[
            _variant_view(variant, metrics[variant.name], attempts[variant.name], attempts[variants[0].name])
            for variant in variants
        ],
        comparisons=comparisons,
    )


def _variant_view(
    variant: Variant,
    metrics: list[VariantMetric],
    own: Sequence[VariantTrial],
    baseline: Sequence[VariantTrial],
) -> VariantView:
    finished = _finished_cases(own)
    # The cases that it did not finish may be the costly ones, so the baseline is also shown without them.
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
        unsealed=sum(each.unsealed for each in own),
        cases_finished=len(finished),
        runs_without_case=variant.without_case,
        runs_outside_dataset=variant.outside_dataset,
        metrics=metrics,
        baseline_on_its_cases=_usage(shared) if narrower else None,
    )


def _finished_cases(attempts: Sequence[VariantTrial]) -> set[str]:
    return {each.case_id for each in attempts if each.conduct.ran_to_its_end}


def metric_figures(outcomes: Sequence[TrialScore]) -> dict[str, Any]:
    """The fields of a `VariantMetric`."""
    cases = group_by_case((each.case_id, each.value) for each in outcomes if each.value is not None).values()
    estimate = clustered_mean([(fsum(scores), len(scores)) for scores in cases])
    verdicts = group_by_case((each.case_id, each.verdict) for each in outcomes)
    passes = [(rate.passed, rate.verdicts) for rate in map(PassRate.of, verdicts.values()) if rate.verdicts]
    largest = min(LARGEST_K, min((trials for _, trials in passes), default=0))
    whole = PassRate.of(outcome.verdict for outcome in outcomes)
    reasons = Counter((each.missing_code, each.why_missing) for each in outcomes if each.value is None)
    return {
        "cases": len({outcome.case_id for outcome in outcomes}),
        "cases_scored": len(cases),
        "scored": sum(map(len, cases)),
        "passed": whole.passed,
        "failed": whole.failed,
        "no_verdict": whole.no_verdict,
        "crashed": sum(outcome.crashed for outcome in outcomes),
        "missing": reasons.total(),
        "why_missing": _why_missing(reasons),
        "stale": sum(outcome.stale for outcome in outcomes),
        "mean": estimate and estimate.mean,
        "interval": estimate and estimate.interval,
        "pass_hat_k": {str(k): pass_hat_k(passes, k) for k in range(1, largest + 1)},
    }


def _why_missing(reasons: Counter[Any]) -> list[MissingScores]:
    """Count by code, under its commonest wording, since a reason that names a size differs for every run."""
    by_code: dict[str, MissingScores] = {}
    for (code, reason), count in reasons.most_common():
        by_code.setdefault(code, MissingScores(code=code, reason=reason, count=0)).count += count
    return list(by_code.values())


def _usage(attempts: Sequence[VariantTrial]) -> VariantUsage:
    """Cost, tokens and latency of finished trials only. An agent that dies early would look cheap."""
    whole = [each.binding for each in attempts if each.binding and each.conduct.ran_to_its_end]
    left_out = len(attempts) - len(whole)
    return VariantUsage(
        cost_usd=summarise_amounts([trial.cost_usd for trial in whole], left_out),
        costs_from_prices=sum(trial.cost_source == "price" for trial in whole),
        total_tokens=summarise_amounts([trial.total_tokens for trial in whole], left_out),
        latency_ms=summarise_amounts([trial.duration_ms for trial in whole], left_out),
    )


def summarise_amounts(values: Sequence[float | None], left_out: int) -> AmountSummary:
    known = sorted(value for value in values if value is not None)
    counts = {"known": len(known), "unknown": len(values) - len(known), "left_out": left_out}
    if not known:
        return AmountSummary(**counts, mean=None, median=None, p95=None, total=None)
    return AmountSummary(
        **counts,
        mean=fmean(known),
        median=median(known),
        p95=known[ceil(0.95 * len(known)) - 1],
        total=fsum(known) if len(known) == len(values) and not left_out else None,
    )


def chosen_evaluator(experiment: Experiment, handle: str | None) -> EvaluatorVersion:
    versions = {backfill.evaluator.handle: backfill.evaluator for backfill in backfills_of(experiment)}
    if handle and handle not in versions:
        raise not_found("such evaluator in this experiment", f"It has {', '.join(versions)}.")
    return versions[handle or next(iter(versions))]


def trials_by_case(
    actor: Actor, experiment: Experiment, version: EvaluatorVersion
) -> dict[str, TrialsByVariant]:
    bound = Binding.of(actor.project).filter(variant__experiment=experiment).values("run")
    scores = ExperimentScores(experiment, version, blinding.hidden_from(actor, bound))
    cases: dict[str, TrialsByVariant] = {}
    for variant in variants_of(experiment):
        outcomes = scores.outcomes(variant, trials_of(variant, experiment.created_at))
        for case, trials in group_by_case((each.case_id, each) for each in outcomes).items():
            cases.setdefault(case, {})[variant.name] = CaseTrials(trials)
    return cases


def page_of_cases(
    actor: Actor, experiment: Experiment, query: ExperimentCaseQuery
) -> tuple[list[ExperimentCaseView], Pagination]:
    version = chosen_evaluator(experiment, query.evaluator)
    if query.variant:
        find_variant(experiment, query.variant)
    cases = [case_view(*each, query.variant) for each in trials_by_case(actor, experiment, version).items()]
    keyed = {_sort_key(case, number): case for number, case in enumerate(cases)}
    salt = digest(experiment.pk, "cases", version.pk, query.variant)
    after = tuple(read_cursor(query.cursor, salt)) if query.cursor else ()
    keys = sorted(key for key in keyed if key > after)
    page = [keyed[key] for key in keys[: query.limit]]
    for case in page:
        where = {"case_id": case.case_id, "evaluator": version.handle, "variant": case.compared}
        case.proof_url = actor.base_url + page_url(actor, "experiment_case", query.experiment_id, **where)
    more = len(keys) > query.limit
    return page, Pagination(next_cursor=cursor_at(keys[query.limit - 1], salt) if more else None)


def case_view(case_id: str, trials: TrialsByVariant, against: str | None) -> ExperimentCaseView:
    """One row of the grid. Its change is that of the variant `against`, or else of the worst variant."""
    cells = [_cell(name, side) for name, side in trials.items()]
    baseline, *others = trials
    moves = [
        _change_of(CaseComparison(trials[baseline], trials[name]), name)
        for name in others
        if against in (None, name)
    ]
    change, difference, compared = min(
        moves, key=lambda move: _change_order(*move[:2]), default=(None, None, None)
    )
    return ExperimentCaseView(
        case_id=case_id, change=change, difference=difference, compared=compared, variants=cells, proof_url=""
    )


def _cell(variant: str, side: CaseTrials) -> VariantCell:
    values = [each.value for each in side.outcomes if each.value is not None]
    return VariantCell(
        variant=variant,
        mean=fmean(values) if values else None,
        crashed=side.crashed,
        no_verdict=side.trials - len(side.known),
        trials=[
            ExperimentTrialView(
                run_id=each.run_id,
                value=each.value,
                why_missing=each.why_missing,
                crashed=each.crashed,
                not_scored=each.not_scored,
            )
            for each in side.outcomes
            if each.run_id
        ],
    )


def _change_of(pair: CaseComparison, variant: str) -> tuple[CaseChange, float | None, str]:
    change, difference = pair.change, pair.difference
    if change == "missing" or difference is None:
        return change, None, variant
    return change, 0.0 if abs(difference) <= SAME else difference, variant


def _change_order(change: CaseChange | None, difference: float | None) -> tuple[float, float]:
    return get_args(CaseChange).index(change or "same"), difference or 0


def _sort_key(case: ExperimentCaseView, number: int) -> tuple[float, ...]:
    """Among equal changes, a case whose baseline crashed or has no score is first, then the lowest."""
    mean = None if case.variants[0].crashed else case.variants[0].mean
    return *_change_order(case.change, case.difference), -1 if mean is None else mean, number

"""Cases by variants, regressions first."""

from statistics import fmean
from typing import get_args

from evals.experiments.attempts import attempts_of
from evals.experiments.comparison import SAME, Pair, Side, sides_by_case
from evals.experiments.finding import backfills_of, find_variant, variants_of
from evals.experiments.outcomes import Scores
from evals.experiments.requests import CaseQuery
from evals.experiments.schemas import CaseView, Cell, Change, TrialView
from evals.models import Binding, EvaluatorVersion, Experiment
from evals.results.blind_review import blinding
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.pagination import Pagination, cursor_at, read_cursor
from portal.core.registry.receipts import digest
from replayproof.common.refusals import not_found

# A case's trials, by variant.
Trials = dict[str, Side]


def chosen_evaluator(experiment: Experiment, handle: str | None) -> EvaluatorVersion:
    versions = {backfill.evaluator.handle: backfill.evaluator for backfill in backfills_of(experiment)}
    if handle and handle not in versions:
        raise not_found("such evaluator in this experiment", f"It has {', '.join(versions)}.")
    return versions[handle or next(iter(versions))]


def trials_by_case(actor: Actor, experiment: Experiment, version: EvaluatorVersion) -> dict[str, Trials]:
    bound = Binding.of(actor.project).filter(variant__experiment=experiment).values("run")
    scores = Scores(experiment, version, blinding.hidden_from(actor, bound))
    cases: dict[str, Trials] = {}
    for variant in variants_of(experiment):
        outcomes = scores.outcomes(variant, attempts_of(variant, experiment.created_at))
        for case, side in sides_by_case(outcomes).items():
            cases.setdefault(case, {})[variant.name] = side
    return cases


def case_view(case_id: str, trials: Trials, against: str | None) -> CaseView:
    cells = [_cell(name, side) for name, side in trials.items()]
    baseline, *others = trials
    moves = [_move(Pair(trials[baseline], trials[name]), name) for name in others if against in (None, name)]
    change, difference, compared = min(moves, key=lambda move: _order(*move[:2]), default=(None, None, None))
    return CaseView(
        case_id=case_id, change=change, difference=difference, compared=compared, variants=cells, proof_url=""
    )


def page_of_cases(
    actor: Actor, experiment: Experiment, query: CaseQuery
) -> tuple[list[CaseView], Pagination]:
    version = chosen_evaluator(experiment, query.evaluator)
    if query.variant:
        find_variant(experiment, query.variant)
    cases = [case_view(*each, query.variant) for each in trials_by_case(actor, experiment, version).items()]
    keyed = {_key(case, number): case for number, case in enumerate(cases)}
    salt = digest(experiment.pk, "cases", version.pk, query.variant)
    after = tuple(read_cursor(query.cursor, salt)) if query.cursor else ()
    keys = sorted(key for key in keyed if key > after)
    page = [keyed[key] for key in keys[: query.limit]]
    for case in page:
        where = {"case_id": case.case_id, "evaluator": version.handle, "variant": case.compared}
        case.proof_url = actor.base_url + page_url(actor, "experiment_case", query.experiment_id, **where)
    more = len(keys) > query.limit
    return page, Pagination(next_cursor=cursor_at(keys[query.limit - 1], salt) if more else None)


def _cell(variant: str, side: Side) -> Cell:
    values = [each.value for each in side.outcomes if each.value is not None]
    return Cell(
        variant=variant,
        mean=fmean(values) if values else None,
        crashed=side.crashed,
        no_verdict=side.trials - len(side.known),
        trials=[
            TrialView(
                run_id=each.run_id, value=each.value, why_missing=each.why_missing, crashed=each.crashed
            )
            for each in side.outcomes
            if each.run_id
        ],
    )


def _move(pair: Pair, variant: str) -> tuple[Change, float | None, str]:
    change, difference = pair.change, pair.difference
    if change == "missing" or difference is None:
        return change, None, variant
    return change, 0.0 if abs(difference) <= SAME else difference, variant


def _order(change: Change | None, difference: float | None) -> tuple[float, float]:
    return get_args(Change).index(change or "same"), difference or 0


def _key(case: CaseView, number: int) -> tuple[float, ...]:
    """Among equal changes, a case with a crash or no score comes first, then the one that does worst."""
    mean = None if case.variants[0].crashed else case.variants[0].mean
    return *_order(case.change, case.difference), -1 if mean is None else mean, number

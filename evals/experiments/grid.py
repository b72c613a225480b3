"""Cases by variants, regressions first."""

from collections import defaultdict
from statistics import fmean
from typing import get_args

from evals.blinding import blinding
from evals.experiments.figures import SAME
from evals.experiments.finding import backfills_of, find_variant, variants_of
from evals.experiments.outcomes import Scores
from evals.experiments.requests import CaseQuery
from evals.experiments.schemas import CaseView, Cell, Change, TrialView
from evals.models import EvaluatorVersion, Experiment
from portal.core.actors import Actor
from portal.core.pages.addresses import page_url
from portal.core.paging import Pagination, cursor_at, read_cursor
from portal.core.refusals import not_found
from portal.core.registry.tokens import digest

# A case's trials, by variant.
Trials = dict[str, list[TrialView]]


def chosen_evaluator(experiment: Experiment, handle: str | None) -> EvaluatorVersion:
    versions = {backfill.evaluator.handle: backfill.evaluator for backfill in backfills_of(experiment)}
    if handle and handle not in versions:
        raise not_found("such evaluator in this experiment", f"It has {', '.join(versions)}.")
    return versions[handle or next(iter(versions))]


def trials_by_case(actor: Actor, experiment: Experiment, version: EvaluatorVersion) -> dict[str, Trials]:
    scores, cases = Scores(experiment, version, blinding.hidden_from(actor)), defaultdict[str, Trials](dict)
    for variant in variants_of(experiment):
        for each in scores.outcomes(variant):
            trials = cases[each.case_id].setdefault(variant.name, [])
            if each.run_id:
                trials.append(TrialView(run_id=each.run_id, value=each.value, why_missing=each.why_missing))
    return dict(cases)


def case_view(case_id: str, trials: Trials, against: str | None) -> CaseView:
    cells = [Cell(variant=name, mean=_mean(each), trials=each) for name, each in trials.items()]
    baseline, *others = cells
    moves = [_move(baseline, cell) for cell in others if against in (None, cell.variant)]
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


def _mean(trials: list[TrialView]) -> float | None:
    values = [trial.value for trial in trials if trial.value is not None]
    return fmean(values) if values else None


def _move(baseline: Cell, cell: Cell) -> tuple[Change, float | None, str]:
    if baseline.mean is None or cell.mean is None:
        return "missing", None, cell.variant
    difference = cell.mean - baseline.mean
    if abs(difference) <= SAME:
        return "same", 0.0, cell.variant
    return "regressed" if difference < 0 else "improved", difference, cell.variant


def _order(change: Change | None, difference: float | None) -> tuple[float, float]:
    return get_args(Change).index(change or "same"), difference or 0


def _key(case: CaseView, number: int) -> tuple[float, ...]:
    """Among equal changes, the case that does worst comes first, and one with no score before that."""
    mean = case.variants[0].mean
    return *_order(case.change, case.difference), -1 if mean is None else mean, number

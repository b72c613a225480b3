"""What scores add to the overview and to the proof pages of runs and conversations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet, Value

from evals.budgets.judge_requests import current_refusal
from evals.budgets.pauses import PAUSED, current_pause
from evals.evaluators.queries import paid_versions
from evals.experiments.trials import trials_cut_short
from evals.models import BackfillBatch, EvaluatorVersion, Result, SamplingRule, Unmeasurable
from evals.results.blind_review import Hidden, blinding, hides, visible
from evals.results.freshness import NEWEST, STALE
from evals.results.metrics import Metric, figures_for, metrics, versions_in_use
from evals.results.subjects import NOUNS, Subject
from evals.sampling.reasons import reason_for
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.charts import chart_columns, from_top
from portal.core.pages.routes import page_url
from portal.runs.extensions import Panel
from portal.runs.models import StoredRun, run_path
from portal.runs.tallies.queries import Figures, Period

# These refusals stop a judge that was working. Others also meet a judge that nobody has set up yet.
RAN_OUT = ("paid_count_exhausted", "budget_exhausted", "budget_contract_breach")
# Higher apps add functions here that put a note on each metric's card.
METRIC_NOTES: list[Callable[[Actor, Sequence[Metric]], list[Panel]]] = []


def metric_cards(actor: Actor, period: Period) -> Panel:
    figures = figures_for(actor, period)
    versions = versions_in_use(actor.project, period, figures)
    return Panel("results/metrics.html", {"cards": cards_for_versions(actor, versions, period, figures)})


def cards_for_versions(
    actor: Actor, versions: Sequence[EvaluatorVersion], period: Period, figures: Figures | None = None
) -> list[dict[str, Any]]:
    found = metrics(actor, versions, period, figures)
    notes = [add_notes(actor, found) for add_notes in METRIC_NOTES]
    return [
        _card(actor, metric, period) | {"notes": [each[index] for each in notes]}
        for index, metric in enumerate(found)
    ]


def _card(actor: Actor, metric: Metric, period: Period) -> dict[str, Any]:
    version, kind = metric.version, metric.subject_kind
    which = version.ref | {"subject_kind": kind, "current": "true"}
    points = [
        {
            "label": period.label(bucket),
            "tally": tally,
            "url": page_url(actor, "results", **which, **period.window(bucket)),
            "slot": slot,
            "y": from_top(tally.estimate.mean),
            "top": from_top(tally.estimate.interval.high),
            "bottom": from_top(tally.estimate.interval.low),
        }
        for bucket, slot in zip(period.buckets, chart_columns(period.buckets), strict=True)
        if (tally := metric.by_bucket.get(bucket)) and tally.estimate
    ]
    subjects_page = "runs" if kind == SubjectKind.RUN else "conversations"
    return {
        "metric": metric,
        "noun": NOUNS[kind],
        "points": points,
        "results_url": page_url(actor, "results", **which, **period.window()),
        "unmeasurable_url": page_url(actor, "unmeasurable", **which, **period.window()),
        "not_scored_url": page_url(
            actor, subjects_page, scored_by=version.handle, score="not_scored", **period.window()
        ),
    }


@dataclass(frozen=True)
class ScoreCard:
    """One result, or one try without a verdict, on a proof page."""

    measurement: Result | Unmeasurable
    # For each run that has grown since: a link to what was read, the revision then, and the revision now.
    grown: list[tuple[str, int, int]]
    turns_changed: bool
    # Whether the conversation had another id when it was scored or tried.
    regrouped: bool
    replaced: bool
    can_rescore: bool

    @property
    def order(self) -> tuple[bool, float, str, int, int]:
        """Failures come first, then tries without a verdict, then passes, then replaced results."""
        each = self.measurement
        rank = each.numeric_value if isinstance(each, Result) else 0.9999
        return self.replaced, rank, each.evaluator.display_name.casefold(), -each.evaluator.version, -each.pk


def stored_scores(actor: Actor, run: StoredRun | None, turns: Sequence[StoredRun]) -> Panel:
    """The scores on the proof page of a run or, if `run` is None, of a conversation."""
    groups = [(SubjectKind.CONVERSATION, turns[0].conversation_id, turns)]
    if run:
        groups.insert(0, (SubjectKind.RUN, run.run_id, [run]))
    hidden = blinding.hidden_from(actor, [(run or turns[0]).pk])
    sections = [
        {
            "noun": NOUNS[kind],
            "hidden": hides(hidden, Subject(kind, ref, list(rows))),
            "scores": _score_cards(actor, hidden, kind, ref, rows),
            "score_url": page_url(actor, "evaluate", subject_kind=kind, subject_ref=ref),
        }
        for kind, ref, rows in groups
    ]
    return Panel("results/scores.html", {"groups": sections, "cut_short": bool(trials_cut_short(turns))})


def _score_cards(
    actor: Actor, hidden: Hidden, kind: SubjectKind, ref: str, rows: Sequence[StoredRun]
) -> list[ScoreCard]:
    now = {row.run_id: row.revision for row in rows}
    shown = []
    stored: tuple[QuerySet[Any], ...] = (
        Result.of(actor.project).annotate(replaced=~NEWEST),
        Unmeasurable.of(actor.project).annotate(replaced=Value(False)),
    )
    for measurements in stored:
        about = visible(measurements, hidden).filter(subject_kind=kind, run__in=rows)
        for each in about.annotate(stale=STALE).select_related("evaluator"):
            grown = [
                (f"{run_path(actor.project, run_id)}?revision={seen}", seen, now[run_id])
                for run_id, seen in each.run_revisions.items()
                if each.stale and now.get(run_id, seen) != seen
            ]
            shown.append(
                ScoreCard(
                    each,
                    grown,
                    turns_changed=each.run_revisions.keys() != now.keys(),
                    regrouped=each.subject_ref != ref,
                    replaced=each.replaced,
                    can_rescore=each.stale and not each.replaced and not each.expectation,
                )
            )
    return sorted(shown, key=lambda each: each.order)


def scoring_steps(actor: Actor) -> Panel:
    """The overview's first steps that lead to a first score."""
    project = actor.project
    if Result.of(project).exists():
        return Panel("results/first_steps.html", {"has_evaluator": True, "has_score": True})
    context = {
        "has_evaluator": EvaluatorVersion.of(project).exists(),
        "has_score": False,
        "scoring": BackfillBatch.objects.filter(backfill__project=project, finished_at=None).exists(),
        "tried": Unmeasurable.of(project).exists(),
    }
    return Panel("results/first_steps.html", context)


def automatic_scoring(actor: Actor, period: Period) -> Panel:
    """The overview's notice that a judge has stopped, or that no rule scores new runs."""
    rules = SamplingRule.of(actor.project).filter(SamplingRule.ACTIVE)
    sampled = set(rules.values_list("evaluator", flat=True))
    judges = paid_versions(actor.project).select_related("project")
    judge = judges.filter(pk__in=sampled).first() or judges.first()
    refusal = judge and current_refusal(judge)
    stopped = None
    if judge and refusal and (judge.pk in sampled or refusal.code in RAN_OUT):
        stopped = reason_for(refusal.code)
    else:
        for each in judges.filter(pk__in=sampled):
            if pause := current_pause(each):
                judge, stopped = each, reason_for(PAUSED, pause)
    return Panel(
        "results/sampling_notice.html", {"judge": judge, "stopped": stopped, "sampled": bool(sampled)}
    )

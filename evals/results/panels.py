"""What scores add to the overview, the proof pages and the run list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from django.db.models import Exists, OuterRef, Q, QuerySet, Value

from evals.budgets.judge_requests import current_refusal
from evals.budgets.pauses import PAUSED, current_pause
from evals.evaluators.queries import find_handle, paid_versions, version_titles
from evals.experiments.trials import trials_cut_short
from evals.models import BackfillBatch, EvaluatorVersion, Result, SamplingRule, Unmeasurable
from evals.results.blind_review import TOTALS, Hidden, blinding, hides, is_hidden_row, is_hidden_run, visible
from evals.results.freshness import CURRENT, CURRENT_UNMEASURABLE, NEWEST, STALE
from evals.results.metrics import Metric, figures_for, metrics, versions_in_use
from evals.results.subjects import NOUNS, Subject
from evals.sampling.reasons import reason_for
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.charts import chart_columns, from_top
from portal.core.pages.routes import page_url
from portal.runs.extensions import Panel, Verdict
from portal.runs.links import run_path
from portal.runs.models import StoredRun
from portal.runs.tallies.queries import Figures, Period

# These refusals stop a judge that was working. Others also meet a judge that nobody has set up yet.
RAN_OUT = ("paid_count_exhausted", "budget_exhausted", "budget_contract_breach")
# Higher apps add functions here that put a note on each metric's card.
METRIC_NOTES: list[Callable[[Actor, Sequence[Metric]], list[Panel]]] = []
Row = TypeVar("Row", Result, Unmeasurable)
_by_a_later_version = Result.across_projects.filter(
    run=OuterRef("run"),
    subject_kind=OuterRef("subject_kind"),
    evaluator__evaluator_id=OuterRef("evaluator__evaluator_id"),
    evaluator__version__gt=OuterRef("evaluator__version"),
)
_BY_THE_LAST_VERSION = ~Q(Exists(_by_a_later_version))


def metric_cards(actor: Actor, period: Period) -> Panel:
    figures = figures_for(actor, period)
    versions = versions_in_use(actor.project, figures)
    return Panel("results/metrics.html", {"cards": cards_for_versions(actor, versions, period, figures)})


def cards_for_versions(
    actor: Actor, versions: Sequence[EvaluatorVersion], period: Period, figures: Figures
) -> list[dict[str, Any]]:
    found = metrics(versions, figures)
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


class BadgeResult(NamedTuple):
    version_pk: int
    display_name: str
    version: int
    value: float
    stale: bool


class RunScores:
    """Scores as the run list filters and shows them. A conversation's score counts for each of its runs."""

    def choices(self, project: Project) -> dict[str, str]:
        return version_titles(project)

    def condition(self, actor: Actor, scored_by: str | None, verdict: Verdict | None) -> Q:
        project, hidden = actor.project, blinding.hidden_from(actor, TOTALS)
        by = Q(evaluator=find_handle(project, scored_by)) if scored_by else _BY_THE_LAST_VERSION
        if hidden is not None:
            by &= ~is_hidden_row(hidden)
        results = Result.of(project).filter(CURRENT, by)
        scored, failed = _about_the_run(results), _about_the_run(results.filter(numeric_value__lt=1))
        missed = _about_the_run(Unmeasurable.of(project).filter(CURRENT_UNMEASURABLE, by))
        conditions: dict[Verdict | None, Q] = {
            None: scored,
            "passed": scored & ~failed,
            "failed": failed,
            "unmeasurable": missed,
            "not_scored": ~scored & ~missed,
        }
        return conditions[verdict] if hidden is None else conditions[verdict] & ~is_hidden_run(hidden)

    def hidden(self, actor: Actor, listed: Sequence[StoredRun]) -> Q | None:
        hidden = blinding.hidden_from(actor, [row.pk for row in listed])
        return None if hidden is None else is_hidden_run(hidden)

    def badges(
        self, actor: Actor, groups: Sequence[Sequence[StoredRun]], conversations: bool = True
    ) -> list[Panel]:
        rows = [row for group in groups for row in group]
        project, hidden = actor.project, blinding.hidden_from(actor, [row.pk for row in rows])
        shown, blind = Q(), set()
        if hidden is not None:
            shown = ~is_hidden_row(hidden)
            covered = StoredRun.of(project).filter(is_hidden_run(hidden), pk__in=[row.pk for row in rows])
            blind = set(covered.values_list("pk", flat=True))
        results = _by_subject(
            Result.of(project).filter(CURRENT, shown),
            rows,
            conversations,
            ("evaluator", "evaluator__display_name", "evaluator__version", "numeric_value", STALE),
        )
        misses = _by_subject(
            Unmeasurable.of(project).filter(CURRENT_UNMEASURABLE, shown), rows, conversations
        )
        panels, cut_short = [], trials_cut_short(rows)
        for group in groups:
            keys = [(SubjectKind.RUN, row.run_id) for row in group]
            keys.append((SubjectKind.CONVERSATION, group[0].conversation_id))
            scores = [(BadgeResult(*columns), key[0]) for key in keys for columns in results.get(key, ())]
            failed = {(each.version_pk, kind): (each, kind) for each, kind in scores if each.value < 1}
            passed = sum(each.value == 1 for each, _ in scores)
            unearned = passed if any(row.pk in cut_short for row in group) else 0
            context = {
                "failed": list(failed.values()),
                "passed": passed - unearned,
                "stale": any(each.stale for each, _ in scores),
                "hidden": any(row.pk in blind for row in group),
                "missed": unearned + sum(len(misses.get(key, ())) for key in keys),
            }
            panels.append(Panel("results/badges.html", context))
        return panels


def _about_the_run(rows: QuerySet[Row]) -> Q:
    own = rows.filter(subject_kind=SubjectKind.RUN, run=OuterRef("pk"))
    shared = rows.filter(
        subject_kind=SubjectKind.CONVERSATION,
        run__project=OuterRef("project"),
        run__conversation_id=OuterRef("conversation_id"),
    )
    return Q(Exists(own)) | Q(Exists(shared))


def _by_subject(
    measurements: QuerySet[Row], rows: Sequence[StoredRun], conversations: bool, columns: Sequence[Any] = ()
) -> dict[tuple[str, str], list[list[Any]]]:
    """Read only these columns, because building the SQL for whole rows took a quarter of a list's time."""
    shown = measurements.filter(_BY_THE_LAST_VERSION).order_by("pk")
    of_runs = shown.filter(subject_kind=SubjectKind.RUN, run__in=[row.pk for row in rows])
    stored = list(of_runs.values_list("subject_kind", "subject_ref", *columns))
    if conversations and rows:
        stored += shown.filter(
            subject_kind=SubjectKind.CONVERSATION,
            run__project=rows[0].project_id,
            run__conversation_id__in={row.conversation_id for row in rows},
        ).values_list("subject_kind", "run__conversation_id", *columns)
    found: dict[tuple[str, str], list[list[Any]]] = {}
    for kind, ref, *values in stored:
        found.setdefault((kind, ref), []).append(values)
    return found

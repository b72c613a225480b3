"""Scores as the run list filters and shows them. A conversation's score counts for each of its runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from django.db.models import Exists, OuterRef, Q, QuerySet

from evals.evaluators.queries import find_handle, version_titles
from evals.experiments.trials import trials_cut_short
from evals.models import Result, Unmeasurable
from evals.results.blind_review import TOTALS, blinding, is_hidden_row, is_hidden_run
from evals.results.freshness import CURRENT, CURRENT_UNMEASURABLE, STALE
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.extensions import Panel, Verdict
from portal.runs.models import StoredRun

Row = TypeVar("Row", Result, Unmeasurable)

_by_a_later_version = Result.across_projects.filter(
    run=OuterRef("run"),
    subject_kind=OuterRef("subject_kind"),
    evaluator__evaluator_id=OuterRef("evaluator__evaluator_id"),
    evaluator__version__gt=OuterRef("evaluator__version"),
)
_BY_THE_LAST_VERSION = ~Q(Exists(_by_a_later_version))


class BadgeResult(NamedTuple):
    """The columns of a result that its badge shows."""

    version_pk: int
    display_name: str
    version: int
    value: float
    stale: bool


class RunScores:
    """The run list is in a lower app, and calls this through `portal.runs.extensions`."""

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
            keys = [*((SubjectKind.RUN, row.run_id) for row in group), _conversation_key(group[0])]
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


def _conversation_key(row: StoredRun) -> tuple[str, str]:
    return SubjectKind.CONVERSATION, row.conversation_id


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

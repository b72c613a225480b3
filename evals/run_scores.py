"""Scores as the run list filters and shows them. A conversation's score counts for each of its runs."""

from collections.abc import Sequence
from typing import TypeVar

from django.db.models import Exists, OuterRef, Q, QuerySet

from evals.blinding import blinding, covered_runs, covering
from evals.freshness import CURRENT, STALE
from evals.models import EvaluatorVersion, Result, Unmeasurable
from evals.scoring.kinds import SubjectKind
from evals.versions import find_handle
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
NEWEST = CURRENT & ~Q(Exists(_by_a_later_version))


class RunScores:
    def choices(self, project: Project) -> dict[str, str]:
        versions = EvaluatorVersion.of(project).order_by("evaluator_id", "-version")
        return {version.handle: version.title for version in versions.defer("config_json")}

    def condition(self, actor: Actor, scored_by: str | None, verdict: Verdict | None) -> Q:
        project, hidden = actor.project, blinding.hidden_from(actor)
        by = Q(CURRENT, evaluator=find_handle(project, scored_by)) if scored_by else NEWEST
        if hidden is not None:
            by &= ~covering(hidden)
        results = Result.of(project).filter(by)
        scored, failed = _about_the_run(results), _about_the_run(results.filter(numeric_value__lt=1))
        missed = _about_the_run(Unmeasurable.of(project).filter(by))
        conditions: dict[Verdict | None, Q] = {
            None: scored,
            "passed": scored & ~failed,
            "failed": failed,
            "unmeasurable": missed,
            "not_scored": ~scored & ~missed,
        }
        return conditions[verdict] if hidden is None else conditions[verdict] & ~covered_runs(hidden)

    def badges(
        self, actor: Actor, groups: Sequence[Sequence[StoredRun]], conversations: bool = True
    ) -> list[Panel]:
        rows = [row for group in groups for row in group]
        project, hidden = actor.project, blinding.hidden_from(actor)
        shown, blind = Q(), set()
        if hidden is not None:
            shown = ~covering(hidden)
            covered = StoredRun.of(project).filter(covered_runs(hidden), pk__in=[row.pk for row in rows])
            blind = set(covered.values_list("pk", flat=True))
        results = _by_subject(Result.of(project).filter(shown), rows, conversations)
        misses = _by_subject(Unmeasurable.of(project).filter(shown), rows, conversations)
        panels = []
        for group in groups:
            keys = [*((SubjectKind.RUN, row.run_id) for row in group), _conversation_key(group[0])]
            scores = [result for key in keys for result in results.get(key, ())]
            context = {
                "failed": {
                    (each.evaluator, each.subject_kind): None for each in scores if each.numeric_value < 1
                },
                "passed": sum(each.numeric_value == 1 for each in scores),
                "stale": any(vars(each)["stale"] for each in scores),
                "hidden": any(row.pk in blind for row in group),
                "missed": sum(len(misses.get(key, ())) for key in keys),
            }
            panels.append(Panel("evals/badges.html", context))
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
    measurements: QuerySet[Row], rows: Sequence[StoredRun], conversations: bool
) -> dict[tuple[str, str], list[Row]]:
    brief = (
        measurements.filter(NEWEST)
        .annotate(stale=STALE)
        .defer("checks", "run_revisions")
        .select_related("evaluator")
        .order_by("pk")
    )
    found: dict[tuple[str, str], list[Row]] = {}
    for each in brief.filter(subject_kind=SubjectKind.RUN, run__in=[row.pk for row in rows]):
        found.setdefault((SubjectKind.RUN, each.subject_ref), []).append(each)
    if conversations and rows:
        ids = {row.conversation_id for row in rows}
        shared = brief.filter(
            subject_kind=SubjectKind.CONVERSATION,
            run__project=rows[0].project_id,
            run__conversation_id__in=ids,
        )
        for each in shared.select_related("run"):
            found.setdefault(_conversation_key(each.run), []).append(each)
    return found

"""A replay against a baseline."""

from typing import Any
from uuid import UUID

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.pages.addresses import query_for
from portal.core.registry.arguments import parse_arguments
from replays.engine.reporting import wording
from replays.engine.reporting.comparison import SceneComparison, compare
from replays.engine.reporting.summary import summarise
from replays.engine.trials.result import ReplayRecord
from replays.models import Replay
from replays.queries.replays import replay_views
from replays.records import find_replay, run_record
from replays.running.schemas import ReplayRef
from replays.views import grid, moves

TESTS_A_PAGE = 25
MOST_CHOICES = 100


class Choice(ReplayRef):
    baseline_replay_id: UUID | None = None


def compare_replays(request: HttpRequest, actor: Actor) -> HttpResponse:
    wanted = parse_arguments(Choice, query_for(Choice, request))
    replay = find_replay(actor.project, wanted.replay_id)
    others = Replay.of(actor.project).exclude(pk=replay.pk).order_by("-pk")
    choices = list(others.select_related("suite").defer("suite__packed_tools")[:MOST_CHOICES])
    if wanted.baseline_replay_id:
        baseline: Replay | None = find_replay(actor.project, wanted.baseline_replay_id)
    else:
        baseline = others.filter(suite=replay.suite_id, kind=replay.kind, pk__lt=replay.pk).first()
    if baseline and baseline not in choices:
        choices.append(baseline)
    context = {"replay": replay, "baseline": baseline, "others": choices}
    if baseline:
        context |= _compared(actor, baseline, replay, request.GET.get("page"))
    return render(request, "replays/compare.html", context)


def _compared(actor: Actor, baseline: Replay, replay: Replay, number: str | None) -> dict[str, Any]:
    records = run_record(baseline, actor), run_record(replay, actor)
    comparison, sides = compare(*records), replay_views(actor, [baseline, replay])
    ordered = sorted(comparison.tests, key=lambda test: (not test.moves, not test.gap, test.name))
    page = Paginator(ordered, TESTS_A_PAGE).get_page(number)
    shown = [_only(record, {test.name for test in page}) for record in records]
    old, new = ({scene.name: scene for scene in record.scenes} for record in shown)
    before, after = (grid.cells_by_test(actor, UUID(each.run_id), summarise(each).tests) for each in shown)
    tests = []
    for test in page:
        rows = [] if test.gap else moves.rows(test, old[test.name], new[test.name])
        tests.append(
            {
                "test": test,
                "standing": _standing(test),
                "rows": rows[: moves.MOST_ROWS],
                "left_out": max(0, len(rows) - moves.MOST_ROWS),
                "incomparable": wording.incomparable(test),
                "before": before[test.name],
                "after": after[test.name],
            }
        )
    return {
        "sides": sides,
        "hidden": sum(side.hidden for side in sides),
        "totals": wording.comparison_totals(comparison),
        "suite": comparison.suite and wording.suite_line(comparison.suite),
        "notes": wording.portal_notes(comparison),
        "page": page,
        "tests": tests,
    }


def _only(record: ReplayRecord, names: set[str]) -> ReplayRecord:
    return record.model_copy(update={"scenes": [scene for scene in record.scenes if scene.name in names]})


def _standing(test: SceneComparison) -> str:
    if test.gap:
        return f"not compared: {wording.GAP[test.gap]}"
    if test.moves:
        return wording.chance(test)
    return "nothing comparable moved" if test.writes_only or wording.incomparable(test) else "nothing moved"

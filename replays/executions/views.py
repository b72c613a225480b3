"""The pages of replays: the list, one replay and a comparison."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pages.template_tags import pairs, percent, text
from portal.core.registry.arguments import parse_arguments
from portal.core.registry.invoke import read
from portal.runs.extensions import Panel
from portal.runs.links import run_path
from portal.runs.tallies.queries import Period
from replays.engine.reports import fault_summary, wording
from replays.engine.reports.comparison import Move, SceneComparison, compare, move_of
from replays.engine.reports.measures import compared_trials, measures
from replays.engine.reports.summary import ReplaySummary, SceneSummary, summarise
from replays.engine.reports.wording import STATUS
from replays.engine.trials.result import ReplayRecord, SceneResult
from replays.executions.forms import ReplayForm
from replays.executions.operations import CancelReplay, CreateReplay
from replays.executions.queries import GetReplay, ListReplays, ReplayQuery, replay_views
from replays.executions.records import find_replay, replay_record
from replays.executions.schemas import ReplayRef, ReplayReport
from replays.models import Replay, Trial
from replays.suites.versions import SuiteChoice


class TrialBadge(NamedTuple):
    """How a state is shown. It has a word and a sign, so that colour is never the only signal."""

    word: str
    sign: str
    tone: str


BADGES = {
    "passed": TrialBadge(STATUS["passed"], "✓", "good"),
    "failed": TrialBadge(STATUS["failed"], "✗", "bad"),
    "crashed": TrialBadge(STATUS["crashed"], "✗", "bad"),
    "no_verdict": TrialBadge(STATUS["no_verdict"], "?", ""),
    "invalid": TrialBadge(STATUS["invalid"], "!", "warning"),
    "not_graded": TrialBadge("not graded", "?", ""),
    "skipped": TrialBadge("skipped on purpose", "–", "warning"),
    "hidden": TrialBadge("hidden: blind review", "•", ""),
    "waiting": TrialBadge("not finished", "…", "waiting"),
    "not_run": TrialBadge("not run", "–", "waiting"),
}


def plain_arguments(canonical: str) -> str:
    given = json.loads(canonical)
    return ", ".join(f"{name}: {text(value)}" for name, value in pairs(given)) or (
        text(given) if given else ""
    )


MOST_NOTES = 20


class TrialCell(NamedTuple):
    number: int
    badge: TrialBadge
    url: str | None


class SceneNote(NamedTuple):
    badge: str
    tone: str
    check: str
    text: str


def _cells_by_scene(
    actor: Actor, replay_id: UUID, scenes: Sequence[SceneSummary]
) -> dict[str, list[TrialCell]]:
    """A cell for each planned trial. A stored trial that the summaries lack is hidden from the actor."""
    statuses = {(scene.name, trial.trial): trial.status for scene in scenes for trial in scene.trials}
    return _cells(actor, replay_id, [scene.name for scene in scenes], statuses, of_faults=False)


def _cells(
    actor: Actor,
    replay_id: UUID,
    scenes: Sequence[str],
    statuses: Mapping[tuple[str, int], str],
    of_faults: bool,
) -> dict[str, list[TrialCell]]:
    trials = Trial.of(actor.project).filter(
        test__replay__replay_id=replay_id, test__name__in=scenes, is_fault_trial=of_faults
    )
    cells = defaultdict(list)
    for name, number, finished, run_id in trials.order_by("number").values_list(
        "test__name", "number", "finished_at", "run__run_id"
    ):
        otherwise = "hidden" if run_id else "not_run" if finished else "waiting"
        url = run_id and run_path(actor.project, run_id)
        cells[name].append(TrialCell(number, BADGES[statuses.get((name, number), otherwise)], url))
    return cells


def _scene_row(scene: SceneSummary, cells: list[TrialCell], failed_faults: int) -> dict[str, Any]:
    notes = _scene_notes(scene)
    return {
        "failed_faults": failed_faults,
        "scene": scene,
        "cells": cells,
        "outcome": wording.outcome(scene) if scene.trials else "",
        "production": wording.PRODUCTION[scene.production_failure] if scene.valid else "",
        "notes": notes[:MOST_NOTES],
        "writes": [
            (write, plain_arguments(write.arguments), wording.write_marks(write))
            for write in scene.writes[:MOST_NOTES]
        ],
        "left_out": max(0, len(notes) - MOST_NOTES),
    }


def _scene_notes(scene: SceneSummary) -> list[SceneNote]:
    def told(trials: Sequence[int], what: str) -> str:
        return f"{wording.trial_numbers(trials)}: {what}"

    unsealed = [trial.trial for trial in scene.trials if trial.unsealed]
    found = [SceneNote("Unsealed", "warning", "", wording.trial_numbers(unsealed))] if unsealed else []
    found += [SceneNote("Invalid", "warning", "", told(why.trials, why.message)) for why in scene.faults]
    found += [
        SceneNote(why.deed.capitalize(), "bad", "", told(why.trials, why.message)) for why in scene.crashes
    ]
    found += [SceneNote("Cut short", "warning", "", told(why.trials, why.text)) for why in scene.cut_short]
    for check in scene.checks:
        if check.skipped:
            found.append(SceneNote("Skipped", "", check.name, "on purpose"))
        elif check.failed:
            found.append(SceneNote("Failed", "bad", check.name, wording.check_failure(check)))
        elif check.graded:
            before = "; production failed it" if check.production_passed is False else ""
            found.append(
                SceneNote("Passed", "good", check.name, f"in {check.graded}/{check.graded} trials{before}")
            )
        if scene.status == "no_verdict":
            found += [
                SceneNote("Not graded", "", check.name, told(why.trials, why.text))
                for why in check.not_graded
            ]
    if diverged := sorted(number for where in scene.divergences for number in where.trials):
        found.append(
            SceneNote("Diverged", "warning", "", f"from production in {wording.trial_numbers(diverged)}")
        )
    return found


def _fault_section(
    actor: Actor, replay_id: UUID, faults: fault_summary.FaultSummary, scenes: Sequence[str]
) -> dict[str, Any]:
    statuses = {(trial.scene, trial.trial): trial.status for trial in faults.trials}
    cells = _cells(actor, replay_id, scenes, statuses, of_faults=True)
    gaps, rows = {gap.scene: gap.reason for gap in faults.gaps}, []
    for name in (name for name in scenes if name not in faults.nothing_to_spoil):
        trials = [trial for trial in faults.trials if trial.scene == name]
        urls = {cell.number: cell.url for cell in cells[name]}
        problems = [
            (
                BADGES[trial.status],
                fault_summary.fault_title(trial),
                " ".join(fault_summary.fault_remarks(trial)),
                urls[trial.trial],
            )
            for trial in trials
            if trial.status != "passed"
        ]
        outcome = fault_summary.scene_outcome(trials) if trials else ""
        rows.append(
            {
                "name": name,
                "cells": cells[name],
                "problems": problems,
                "gap": gaps.get(name),
                "outcome": outcome,
            }
        )
    return {"rows": rows, "notes": list(fault_summary.fault_notes(faults))}


SCENES_A_PAGE = 50
ON_THE_OVERVIEW = 3
_ORDER = ("failed", "no_verdict", "passed")


def replays(request: HttpRequest, actor: Actor) -> HttpResponse:
    query = query_for(ReplayQuery, request)
    listing = read(ListReplays(), actor, query)
    running = any(each.status == "running" for each in listing.replays)
    context = {"listing": listing, "running": running, "filtered": bool(query)}
    return render(request, "replays/replays.html", context)


def latest_replays(actor: Actor, period: Period) -> Panel:
    found = read(ListReplays(), actor, {"limit": ON_THE_OVERVIEW}).replays
    running = any(each.status == "running" for each in found)
    return Panel("replays/latest.html", {"replays": found, "running": running})


def replay(request: HttpRequest, actor: Actor, replay_id: UUID) -> HttpResponse:
    found = read(GetReplay(), actor, {"replay_id": replay_id})
    summary, running = found.summary, found.status == "running"
    # Failures come first, but not while the replay runs: rows that changed places would be hard to follow.
    faults = summary.fault_trials
    spoiled = Counter(trial.scene for trial in (faults.trials if faults else ()) if trial.findings)
    ordered = sorted(
        summary.tests, key=lambda scene: 0 if scene.name in spoiled else _ORDER.index(scene.status)
    )
    scenes = summary.tests if running else ordered
    page = Paginator(scenes, SCENES_A_PAGE).get_page(request.GET.get("page"))
    cells = _cells_by_scene(actor, replay_id, page)
    runs_url = page_url(actor, "runs", replay_id=replay_id)
    context = {
        "replay": found,
        "running": running,
        "hidden": found.hidden,
        "suite_url": _suite_url(actor, found),
        "runs_url": runs_url,
        "spending": wording.spending(summary),
        "warnings": wording.network_warnings(summary),
        "notes": wording.replay_notes(summary),
        "tiles": _tiles(summary, runs_url) if summary.totals.valid or summary.totals.invalid else [],
        "page": page,
        "rows": [_scene_row(scene, cells[scene.name], spoiled[scene.name]) for scene in page],
        "fault_alert": faults and (faults.failed or not running) and fault_summary.fault_alert(faults),
        "faults": faults and _fault_section(actor, replay_id, faults, [scene.name for scene in page]),
    }
    return render(request, "replays/replay.html", context)


def _suite_url(actor: Actor, replay: ReplayReport) -> str | None:
    if not (suite := replay.suite):
        return None
    named = {"dataset_id" if suite.from_dataset else "suite_id": suite.suite_id}
    return page_url(actor, "suite", **named, version=suite.version)


def _tiles(summary: ReplaySummary, runs_url: str) -> list[tuple[str, str, str, str]]:
    totals = summary.totals
    interval = totals.interval and "95% interval {} to {}".format(*map(percent, totals.interval))
    passed = f"{totals.passed:,} of {totals.verdicts:,}" if totals.verdicts else "No verdict"
    tiles = [
        ("Scenes", f"{len(summary.tests):,}", wording.statuses(summary), "#scenes"),
        ("Trials passed", passed, ", ".join(filter(None, (interval, *wording.left_out(totals)))), "#scenes"),
        ("Tool answers", f"{sum(totals.answers.values()):,}", wording.sources(totals.answers), runs_url),
    ]
    if totals.verdicts:
        resting = f"{totals.rest_on_simulated:,} of {totals.verdicts:,}"
        tiles.append(("Verdicts on guesses", resting, "rest on simulated answers", "#scenes"))
    if faults := summary.fault_trials:
        figure = f"{faults.passed:,} of {len(faults.trials):,}" if faults.trials else "No verdict"
        tiles.append(("Fault trials passed", figure, fault_summary.fault_counts(faults), "#faults"))
    return tiles


def create_replay(request: HttpRequest, actor: Actor) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=CreateReplay(),
        title="Start a replay",
        button="Start the replay",
        back=page_url(actor, "replays"),
        done=lambda started: redirect(page_url(actor, "replay", started.replay_id)),
        form_template="replays/replay_form.html",
    ).with_form(ReplayForm(actor.project, request.POST or None, query_for(SuiteChoice, request)))


def cancel_replay(request: HttpRequest, actor: Actor, replay_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=CancelReplay(),
        title="Stop the replay",
        button="Stop it",
        back=page_url(actor, "replay", replay_id),
    ).without_form({"replay_id": replay_id})


MOST_ROWS = 60


def _move_rows(scene: SceneComparison, old: SceneResult, new: SceneResult) -> list[dict[str, Any]]:
    moved = {_key(move): move for move in scene.moves}
    found = []
    for measure in measures(compared_trials(old), compared_trials(new)):
        plain = move_of(measure, decided=None)
        move = moved.get(_key(plain), plain)
        if move.kind != "crash" or move.before.count or move.after.count:
            found.append(
                {
                    "move": move,
                    "moved": measure.moved,
                    "arguments": move.arguments and plain_arguments(move.arguments),
                    "marks": wording.move_marks(move),
                    "p_value": None if move.p_value is None else wording.p_value(move.p_value),
                }
            )
    return sorted(found, key=lambda row: not row["moved"])


def _key(move: Move) -> tuple[object, ...]:
    return move.kind, move.name, move.arguments, move.repeat


COMPARED_SCENES_A_PAGE = 25
MOST_CHOICES = 100


class ComparisonQuery(ReplayRef):
    baseline_replay_id: UUID | None = None


def compare_replays(request: HttpRequest, actor: Actor) -> HttpResponse:
    wanted = parse_arguments(ComparisonQuery, query_for(ComparisonQuery, request))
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
    records = replay_record(baseline, actor), replay_record(replay, actor)
    comparison, sides = compare(*records), replay_views(actor, [baseline, replay])
    ordered = sorted(comparison.tests, key=lambda scene: (not scene.moves, not scene.gap, scene.name))
    page = Paginator(ordered, COMPARED_SCENES_A_PAGE).get_page(number)
    shown = [_only(record, {scene.name for scene in page}) for record in records]
    old, new = ({each.name: each for each in record.scenes} for record in shown)
    before, after = (_cells_by_scene(actor, UUID(each.run_id), summarise(each).tests) for each in shown)
    scenes = []
    for scene in page:
        rows = [] if scene.gap else _move_rows(scene, old[scene.name], new[scene.name])
        scenes.append(
            {
                "scene": scene,
                "badge": _comparison_badge(scene),
                "rows": rows[:MOST_ROWS],
                "left_out": max(0, len(rows) - MOST_ROWS),
                "incomparable": wording.incomparable(scene),
                "before": before[scene.name],
                "after": after[scene.name],
            }
        )
    return {
        "sides": sides,
        "hidden": sum(side.hidden for side in sides),
        "totals": wording.comparison_totals(comparison),
        "suite": comparison.suite and wording.suite_line(comparison.suite),
        "notes": wording.portal_notes(comparison),
        "page": page,
        "scenes": scenes,
    }


def _only(record: ReplayRecord, names: set[str]) -> ReplayRecord:
    return record.model_copy(update={"scenes": [scene for scene in record.scenes if scene.name in names]})


def _comparison_badge(scene: SceneComparison) -> str:
    if scene.gap:
        return f"not compared: {wording.GAP[scene.gap]}"
    if scene.moves:
        return wording.chance(scene)
    return "nothing comparable moved" if scene.writes_only or wording.incomparable(scene) else "nothing moved"

"""The list of replays, one replay, and starting and stopping one."""

from uuid import UUID

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from portal.core.actors import Actor
from portal.core.pages.addresses import page_url, query_for
from portal.core.pages.wording import percent
from portal.core.pages.writing import WritePage
from portal.core.registry.invoke import read
from portal.runs.extensions import Panel
from portal.runs.tallies.queries import Period
from replays.engine.reporting import wording
from replays.engine.reporting.summary import Summary
from replays.forms import ReplayForm
from replays.operations.replays import CancelReplay, CreateReplay
from replays.queries.replays import GetReplay, ListReplays, ReplayQuery
from replays.running.schemas import ReplayReport
from replays.suites.finding import SuiteChoice
from replays.views import grid

TESTS_A_PAGE = 50
ON_THE_OVERVIEW = 3
_ORDER = ("failed", "no_verdict", "passed")


def replays(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListReplays(), actor, query_for(ReplayQuery, request))
    context = {
        "listing": listing,
        "running": any(each.status == "running" for each in listing.replays),
        "filtered": bool(query_for(ReplayQuery, request)),
    }
    return render(request, "replays/replays.html", context)


def latest_replays(actor: Actor, period: Period) -> Panel:
    found = read(ListReplays(), actor, {"limit": ON_THE_OVERVIEW}).replays
    running = any(each.status == "running" for each in found)
    return Panel("replays/latest.html", {"replays": found, "running": running})


def replay(request: HttpRequest, actor: Actor, replay_id: UUID) -> HttpResponse:
    found = read(GetReplay(), actor, {"replay_id": replay_id})
    summary, running = found.summary, found.status == "running"
    # While it runs, rows that changed places would be hard to follow.
    tests = summary.tests if running else sorted(summary.tests, key=lambda test: _ORDER.index(test.status))
    page = Paginator(tests, TESTS_A_PAGE).get_page(request.GET.get("page"))
    cells = grid.cells_by_test(actor, replay_id, page)
    runs_url = page_url(actor, "runs", replay_id=replay_id)
    context = {
        "replay": found,
        "running": running,
        "hidden": found.hidden,
        "suite_url": _suite_url(actor, found),
        "runs_url": runs_url,
        "spending": wording.spending(summary),
        "notes": wording.run_notes(summary),
        "tiles": _tiles(summary, runs_url) if summary.totals.valid or summary.totals.invalid else [],
        "page": page,
        "rows": [grid.row(test, cells[test.name]) for test in page],
    }
    return render(request, "replays/replay.html", context)


def _suite_url(actor: Actor, replay: ReplayReport) -> str | None:
    if not (suite := replay.suite):
        return None
    named = {"dataset_id" if suite.from_dataset else "suite_id": suite.suite_id}
    return page_url(actor, "suite", **named, version=suite.version)


def _tiles(summary: Summary, runs_url: str) -> list[tuple[str, str, str, str]]:
    totals = summary.totals
    interval = totals.interval and "95% interval {} to {}".format(*map(percent, totals.interval))
    passed = f"{totals.passed:,} of {totals.verdicts:,}" if totals.verdicts else "No verdict"
    tiles = [
        ("Tests", f"{len(summary.tests):,}", wording.statuses(summary), "#tests"),
        ("Trials passed", passed, ", ".join(filter(None, (interval, *wording.left_out(totals)))), "#tests"),
        ("Tool answers", f"{sum(totals.answers.values()):,}", wording.sources(totals.answers), runs_url),
    ]
    if totals.verdicts:
        resting = f"{totals.rest_on_simulated:,} of {totals.verdicts:,}"
        tiles.append(("Verdicts on guesses", resting, "rest on simulated answers", "#tests"))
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

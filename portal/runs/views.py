"""The pages of runs: the overview with its first steps, the lists, the proof pages and the upload."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import IO, Any, cast

from django.core.files.uploadedfile import UploadedFile
from django.core.paginator import Paginator
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django_htmx.http import HttpResponseClientRefresh
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pydantic import Field

from portal.core.actors import Actor
from portal.core.models import ApiKey
from portal.core.pages.charts import Bar, bar_chart
from portal.core.pages.routes import page_url, query_for
from portal.core.registry.arguments import Window, parse_arguments
from portal.core.scopes import Scope
from portal.runs.dialogue import DialogueEntry, dialogue, instructions_and_history, other_errors
from portal.runs.erasure.retention import cutoff
from portal.runs.erasure.tombstones import erased_conversation_alias, erasure_notice
from portal.runs.extensions import Panel, extensions
from portal.runs.filters import RunFilter, count_unfilterable, filter_runs, recent_tools, unfilterable_warning
from portal.runs.forms import FilterForm, UploadForm
from portal.runs.ingest import ingest
from portal.runs.links import conversation_path, run_path
from portal.runs.models import Retention, StoredRun
from portal.runs.queries import (
    ConversationRef,
    ConversationView,
    RunQuery,
    RunRef,
    page_of_conversations,
    page_of_runs,
    unsearchable_runs,
)
from portal.runs.storage import (
    at_revision,
    conversations_by_id,
    find_conversation,
    find_run,
    load_run,
    load_runs,
)
from portal.runs.tallies.queries import (
    LENGTHS,
    Figures,
    Period,
    latest_period,
    period_ending,
    read_run_figures,
)
from portal.runs.tallies.shares import DISLIKED, ERASED, EXPIRED, FAILED, RUNS, Moments
from portal.runs.unanswered import work_not_shown
from portal.traces import limits
from portal.traces.files import FORMATS, TraceSource
from portal.traces.limits import UnreadableTraces
from portal.traces.run import Run, RunStatus, Step
from portal.traces.spool import GatheredRuns, gather_sources, inspected_runs
from replayproof.common.refusals import Refusal

# Counting further would cost more than the page itself.
MOST_COUNTED = 10_000
# Each match of a search costs a read of its terms.
MOST_MATCHES_COUNTED = 1000
ENTRIES_A_PAGE = 400
TURNS_A_PAGE = 50


def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    has_runs = StoredRun.production(actor.project).exists()
    if "awaiting" in request.GET:
        # The waiting page reloads only once a trace has come, since a reload would drop selected text.
        return HttpResponseClientRefresh() if has_runs else HttpResponse(status=204)
    if not has_runs:
        return _first_trace_page(request, actor)
    days = {str(length): length for length in LENGTHS}.get(request.GET.get("days", ""))
    period = latest = latest_period(actor.project, days)
    if end := parse_arguments(Window, query_for(Window, request)).end:
        period = period_ending(end - latest.step, latest.days)
    figures = read_run_figures(actor.project, period)
    context = {
        "first_steps": first_steps(actor, has_runs=True),
        "period": period,
        "lengths": LENGTHS,
        "earlier": period.window()["from"],
        "later": (period.end + (period.end - period.start)).isoformat() if period.end < latest.end else None,
        "tiles": _tiles(actor, figures, period),
        "erased": figures.count(ERASED),
        "expired": figures.count(EXPIRED),
        "days_kept": _retention_reaching(actor, period),
        "volume": _volume(actor, figures, period),
        "panels": [panel(actor, period) for panel in extensions.overview_panels],
    }
    return render(request, "runs/overview.html", context)


def _retention_reaching(actor: Actor, period: Period) -> int | None:
    """How many days runs are kept, or None unless the period reaches further back than that."""
    days = Retention.of(actor.project).values_list("days", flat=True).first()
    return days if days and period.start < cutoff(days) else None


def _tiles(actor: Actor, figures: Figures, period: Period) -> list[tuple[str, int, str]]:
    runs = figures.whole.get(RUNS, Moments())
    window = period.window()
    return [
        ("Runs", runs.size, page_url(actor, "runs", **window)),
        ("Conversations", runs.conversations, page_url(actor, "conversations", **window)),
        ("Failed runs", figures.count(FAILED), page_url(actor, "runs", status=RunStatus.FAILED, **window)),
        (
            "Negative feedback",
            figures.count(DISLIKED),
            page_url(actor, "runs", feedback="negative", **window),
        ),
    ]


def _volume(actor: Actor, figures: Figures, period: Period) -> dict[str, Any] | None:
    bars = []
    for bucket in period.buckets:
        total, failed = figures.count(RUNS, bucket), figures.count(FAILED, bucket)
        url = page_url(actor, "runs", **period.window(bucket))
        bars.append(Bar(period.label(bucket), total, failed, (f"{total:,}", f"{failed:,}"), url))
    return bar_chart(bars)


def first_steps(actor: Actor, has_runs: bool) -> dict[str, Any] | None:
    """The context of runs/first_steps.html, or None once the project has a run and a score."""
    scoring = extensions.scoring_steps(actor)
    if has_runs and scoring.context["has_score"]:
        return None
    keys = ApiKey.of(actor.project).filter(revoked_at=None)
    has_key = any(key.state == "active" and Scope.TRACES_WRITE in key.scopes for key in keys)
    return {"has_key": has_key, "has_runs": has_runs, "scoring": scoring}


def _first_trace_page(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(request, "runs/first_trace.html", {"first_steps": first_steps(actor, has_runs=False)})


def runs(request: HttpRequest, actor: Actor) -> HttpResponse:
    def listing(query: RunQuery) -> dict[str, Any]:
        rows, pagination = page_of_runs(actor, query)
        badges = extensions.scores.badges(actor, [[row] for row in rows])
        most = MOST_MATCHES_COUNTED if query.q else MOST_COUNTED
        matches = filter_runs(actor, query, partial=True)
        return {
            "rows": [
                (row, run_path(actor.project, row.run_id), each)
                for row, each in zip(rows, badges, strict=True)
            ],
            "pagination": pagination,
            "count": matches.order_by("-occurred_at").values("pk")[: most + 1].count(),
            "most_counted": most,
            "actions": [
                (action.label, page_url(actor, action.page))
                for action in extensions.list_actions
                if action.scope in actor.scopes
            ],
        }

    return _render_list(request, actor, "runs/runs.html", listing)


def conversations(request: HttpRequest, actor: Actor) -> HttpResponse:
    def listing(query: RunQuery) -> dict[str, Any]:
        groups, pagination = page_of_conversations(actor, query)
        badges = extensions.scores.badges(actor, groups)
        rows = [
            (
                ConversationView.of(actor, group),
                conversation_path(actor.project, group[0].conversation_id),
                each,
            )
            for group, each in zip(groups, badges, strict=True)
        ]
        return {"rows": rows, "pagination": pagination}

    return _render_list(request, actor, "runs/conversations.html", listing)


def _render_list(
    request: HttpRequest, actor: Actor, template: str, listing: Callable[[RunQuery], dict[str, Any]]
) -> HttpResponse:
    if not StoredRun.of(actor.project).exists():
        return _first_trace_page(request, actor)
    given = query_for(RunFilter, request)
    form = FilterForm(actor, given)
    context = {
        "form": form,
        "given": given,
        "also": {name: value for name, value in given.items() if name not in (*form.fields, "q")},
        "tools": recent_tools(actor.project),
    }
    try:
        query = parse_arguments(RunQuery, query_for(RunQuery, request))
        found = listing(query) | {"unindexed": unsearchable_runs(actor, query)}
        found["hidden"] = unfilterable_warning(count_unfilterable(actor, query))
    except Refusal as refusal:
        context["problem"] = form.place_refusal(refusal) or "Correct the filter above to see the list."
        return render(request, template, context, status=refusal.status)
    return render(request, template, context | found)


class ProofQuery(RunRef):
    revision: int | None = Field(default=None, ge=1)


def run_proof(request: HttpRequest, actor: Actor, run_id: str) -> HttpResponse:
    query = parse_arguments(ProofQuery, query_for(ProofQuery, request) | {"run_id": run_id})
    row = find_run(actor.project, query.run_id)
    if row.erased_at:
        return _tombstone(request, actor, row)
    seen = at_revision(row, query.revision or row.revision)
    run = load_run(seen)
    turns = conversations_by_id(actor.project, [row.conversation_id]).get(row.conversation_id, [row])
    trial = extensions.trial_parts(actor, row) if row.replay_id else None
    context = {"row": row, "run": run, "revision": seen.revision, "trial": trial}
    context |= _neighbours(actor, row, turns)
    if not trial and row.has_root and seen.revision == row.revision:
        not_shown = work_not_shown(StoredRun.of(actor.project).filter(pk=row.pk))
        context |= {"unanswered": not_shown == {row.pk: None}, "doubt": not_shown.get(row.pk)}
    if request.GET.get("view") == "steps":
        return render(request, "runs/steps.html", context | _steps(request, run))
    entries: list[DialogueEntry | Panel] = list(dialogue(run))
    for position, aside in reversed(trial.asides if trial else ()):
        entries.insert(position, aside)
    context |= {
        "entries": Paginator(entries, ENTRIES_A_PAGE).get_page(request.GET.get("page")),
        "given": instructions_and_history(run),
        "errors": other_errors(run),
        "panels": _panels(actor, row, turns),
    }
    return render(request, "runs/run.html", context)


def conversation_proof(request: HttpRequest, actor: Actor) -> HttpResponse:
    wanted = parse_arguments(ConversationRef, {"conversation_id": request.GET.get("id", "")})
    # Until its session id or an earlier turn arrives, a conversation has its run's id, so old links move.
    joined = (
        StoredRun.of(actor.project).filter(run_id=wanted.conversation_id).exclude(conversation_id=F("run_id"))
    )
    if moved_to := joined.values_list("conversation_id", flat=True).first():
        return redirect(conversation_path(actor.project, moved_to))
    if renamed := erased_conversation_alias(actor.project, wanted.conversation_id):
        return redirect(conversation_path(actor.project, renamed))
    rows = find_conversation(actor.project, wanted.conversation_id)
    if rows[0].replay_id:
        # A trial is one run, whose page says that it is not production.
        return redirect(run_path(actor.project, rows[0].run_id))
    page = Paginator(rows, TURNS_A_PAGE).get_page(request.GET.get("page"))
    badges = extensions.scores.badges(actor, [[row] for row in page], conversations=False)
    turns = []
    runs = load_runs([row for row in page if not row.erased_at])
    for number, (row, scores) in enumerate(zip(page, badges, strict=True), page.start_index()):
        turn = {"number": number, "url": run_path(actor.project, row.run_id), "scores": scores}
        if row.erased_at:
            turns.append(turn | {"run": row, "erased": erasure_notice(row)})
            continue
        entries = dialogue(run := next(runs))
        shown = {
            "run": run,
            "errors": other_errors(run),
            "entries": entries[:ENTRIES_A_PAGE],
            "left_out": max(0, len(entries) - ENTRIES_A_PAGE),
        }
        turns.append(turn | shown)
    context = {
        "conversation": ConversationView.of(actor, rows),
        "page": page,
        "turns": turns,
        "panels": _panels(actor, None, rows),
    }
    return render(request, "runs/conversation.html", context)


def _tombstone(request: HttpRequest, actor: Actor, row: StoredRun) -> HttpResponse:
    turns = find_conversation(actor.project, row.conversation_id)
    context = {"row": row, "notice": erasure_notice(row), "panels": _panels(actor, row, turns)}
    return render(request, "erasure/tombstone.html", context | _neighbours(actor, row, turns))


def _panels(actor: Actor, row: StoredRun | None, turns: list[StoredRun]) -> list[Panel]:
    panels = [panel(actor, row, turns) for panel in extensions.proof_panels]
    shown = [row] if row else turns
    # Nothing more can be scored, labelled or copied, so the panels offer none of that.
    if any(each.erased_at for each in shown):
        panels = [Panel(each.template, {**each.context, "can": {}}) for each in panels]
    if all(each.erased_at for each in shown):
        return panels
    noun, name = ("run", row.run_id) if row else ("conversation", turns[0].conversation_id)
    erase = {"noun": noun, "erase_url": page_url(actor, f"erase_{noun}", id=name)}
    return [*panels, Panel("erasure/button.html", erase)]


def _neighbours(actor: Actor, row: StoredRun, turns: list[StoredRun]) -> dict[str, Any]:
    paths = {number: run_path(actor.project, each.run_id) for number, each in enumerate(turns, 1)}
    turn = turns.index(row) + 1 if row in turns else 1
    return {
        "turn": turn,
        "turns": len(turns),
        "previous_turn": paths.get(turn - 1),
        "next_turn": paths.get(turn + 1),
        "conversation_url": conversation_path(actor.project, row.conversation_id),
    }


def _steps(request: HttpRequest, run: Run) -> dict[str, Any]:
    """A page of steps, each with the left edge and the width of its timing bar in percent."""
    chosen = next(
        (index for index, step in enumerate(run.steps) if step.span_id == request.GET.get("step")), 0
    )
    page = Paginator(run.steps, ENTRIES_A_PAGE).get_page(
        request.GET.get("page") or chosen // ENTRIES_A_PAGE + 1
    )
    timed = [step for step in run.steps if step.start_time_unix_nano is not None]
    first = min((step.start_time_unix_nano or 0 for step in timed), default=0)

    def starts_ms(step: Step) -> float:
        return ((step.start_time_unix_nano or 0) - first) / 1e6

    whole = max((starts_ms(step) + (step.duration_ms or 0) for step in timed), default=0)

    def bar(step: Step) -> tuple[float, float] | None:
        if not whole or step.start_time_unix_nano is None or step.duration_ms is None:
            return None
        left, width = 100 * starts_ms(step) / whole, 100 * step.duration_ms / whole
        return round(min(99, left), 2), round(max(1, width), 2)

    return {"page": page, "steps": [(step, bar(step)) for step in page], "chosen": run.steps[chosen]}


def upload(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Store uploaded trace files. Every file is read first, so one bad file means that nothing is stored."""
    messages_key = request.POST.get("messages_key", "").strip() or "messages"
    form = UploadForm(initial={"messages_key": messages_key})
    context = {"form": form, "formats": FORMATS}
    if request.method != "POST":
        return render(request, "runs/upload.html", context)
    sources = [_source(file) for file in request.FILES.getlist("traces")]
    try:
        if not sources:
            raise UnreadableTraces("not_traces", "No file was sent. Choose at least one.")
        with gather_sources(sources, messages_key, most_unpacked=limits.MAX_UNPACKED_BYTES) as gathered:
            return render(request, "runs/uploaded.html", _store(actor, gathered))
    except UnreadableTraces as error:
        status = 413 if error.code == "too_large" else 400
        message = error.message.replace("Give --messages-key", "Set the messages key to")
        form.show_error("traces", f"Nothing was stored. {message} ({error.code})")
        return render(request, "runs/upload.html", context, status=status)


def _source(file: "UploadedFile[bytes]") -> TraceSource:
    return TraceSource(file.name or "A file", lambda: nullcontext(cast(IO[bytes], file)))


def _store(actor: Actor, gathered: GatheredRuns) -> dict[str, Any]:
    warnings = list(gathered.warnings)
    added = refused = 0
    for body in gathered.requests():
        outcome = ingest(actor, ExportTraceServiceRequest.FromString(body))
        added += outcome.added
        refused += outcome.rejected
        warnings += [reason for reason in outcome.reasons if reason not in warnings]
    tool_calls = sum(len(run.tool_calls) for run in inspected_runs(gathered, warnings))
    return {
        "runs": len(gathered),
        "conversations": len(set(gathered.conversations.values())),
        "tool_calls": tool_calls,
        "added": added,
        "repeated": gathered.span_count - added - refused,
        "rejected": gathered.rejected + refused,
        "warnings": warnings,
    }

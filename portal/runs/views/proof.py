"""The read-only pages that every number leads to."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from pydantic import Field

from portal.core.actors import Actor
from portal.core.pages.addresses import page_url, query_for
from portal.core.registry.arguments import parse_arguments
from portal.runs.dialogue import Entry, dialogue, given_before, other_errors
from portal.runs.erasure.tombstones import buried_conversation, notice_of
from portal.runs.extensions import Panel, extensions
from portal.runs.links import conversation_path, run_path
from portal.runs.loading import (
    at_revision,
    conversations_by_id,
    find_conversation,
    find_run,
    load_run,
    load_runs,
)
from portal.runs.models import StoredRun
from portal.runs.queries import ConversationRef, RunRef
from portal.runs.schemas import ConversationView
from portal.runs.unanswered import work_not_shown
from portal.traces.run import Run, Step

ENTRIES_A_PAGE = 400
TURNS_A_PAGE = 50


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
    entries: list[Entry | Panel] = list(dialogue(run))
    for position, aside in reversed(trial.asides if trial else ()):
        entries.insert(position, aside)
    context |= {
        "entries": Paginator(entries, ENTRIES_A_PAGE).get_page(request.GET.get("page")),
        "given": given_before(run),
        "errors": other_errors(run),
        "panels": _panels(actor, row, turns),
    }
    return render(request, "runs/run.html", context)


def conversation_proof(request: HttpRequest, actor: Actor) -> HttpResponse:
    wanted = parse_arguments(ConversationRef, {"conversation_id": request.GET.get("id", "")})
    # Until its session id or an earlier turn arrives, a conversation goes by a run's id.
    joined = (
        StoredRun.of(actor.project).filter(run_id=wanted.conversation_id).exclude(conversation_id=F("run_id"))
    )
    if moved_to := joined.values_list("conversation_id", flat=True).first():
        return redirect(conversation_path(actor.project, moved_to))
    if renamed := buried_conversation(actor.project, wanted.conversation_id):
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
            turns.append(turn | {"run": row, "erased": notice_of(row)})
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
    context = {"row": row, "notice": notice_of(row), "panels": _panels(actor, row, turns)}
    return render(request, "erasure/tombstone.html", context | _neighbours(actor, row, turns))


def _panels(actor: Actor, row: StoredRun | None, turns: list[StoredRun]) -> list[Panel]:
    panels = [panel(actor, row, turns) for panel in extensions.proof_panels]
    subject = [row] if row else turns
    # Nothing more can be scored, labelled or copied, so the panels offer none of that.
    if any(each.erased_at for each in subject):
        panels = [Panel(each.template, {**each.context, "can": {}}) for each in panels]
    if all(each.erased_at for each in subject):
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
        return round(min(99, 100 * starts_ms(step) / whole), 2), round(
            max(1, 100 * step.duration_ms / whole), 2
        )

    return {"page": page, "steps": [(step, bar(step)) for step in page], "chosen": run.steps[chosen]}

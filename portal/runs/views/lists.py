"""The lists of runs and of conversations, which share their filters."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.pages.addresses import page_url, query_for
from portal.core.registry.arguments import parse_arguments
from portal.runs.extensions import extensions
from portal.runs.filters import RunFilter, count_unfilterable, filter_runs, unfilterable_warning
from portal.runs.links import conversation_path, run_path
from portal.runs.models import StoredRun
from portal.runs.queries import RunQuery, page_of_conversations, page_of_runs, unsearchable_runs
from portal.runs.schemas import ConversationView
from portal.runs.suggestions import recent_tools
from portal.runs.views.first_steps import before_the_first_trace
from portal.traces.run import RunStatus
from replayproof.common.refusals import Refusal

# Counting further would cost more than the page itself.
MOST_COUNTED = 10_000
# Each match of a search costs a read of its terms.
MOST_MATCHES_COUNTED = 1000


def _choice(label: str, **choices: str) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, choices={"": "Any", **choices}, required=False)


def _time(label: str) -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.TextInput({"type": "datetime-local"}))


class FilterForm(forms.Form):
    """Only draws the filters. RunQuery checks them."""

    status = _choice("Status", **{status.value: status.name.capitalize() for status in RunStatus})
    tool = forms.CharField(required=False, widget=forms.TextInput({"list": "tools", "placeholder": "Any"}))
    feedback = _choice("Feedback", negative="Negative", positive="Positive", any="Given", none="Not given")
    scored_by = _choice("Evaluator")
    score = _choice(
        "Score", failed="Failed", passed="Passed", unmeasurable="No verdict", not_scored="Not scored"
    )

    def __init__(self, actor: Actor, given: dict[str, str]) -> None:
        times = {name: given[name][:16] for name in ("from", "to") if name in given}
        super().__init__(initial=given | times)
        self.fields["scored_by"] = _choice("Evaluator", **extensions.scores.choices(actor.project))
        self.fields |= {"from": _time("From (UTC)"), "to": _time("Before (UTC)")}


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

    return _render(request, actor, "runs/runs.html", listing)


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

    return _render(request, actor, "runs/conversations.html", listing)


def _render(
    request: HttpRequest, actor: Actor, template: str, listing: Callable[[RunQuery], dict[str, Any]]
) -> HttpResponse:
    if not StoredRun.of(actor.project).exists():
        return before_the_first_trace(request, actor)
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
        # Beside the filters, so that the one at fault can be mended.
        return render(request, template, context | {"refusal": refusal}, status=refusal.status)
    return render(request, template, context | found)

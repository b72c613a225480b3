"""The way from an empty project to its first score. Each step is read from what is stored."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django_htmx.http import HttpResponseClientRefresh

from portal.core.actors import Actor
from portal.core.models import ApiKey
from portal.core.scopes import Scope
from portal.runs.extensions import extensions
from portal.runs.models import StoredRun


def first_steps(actor: Actor, has_runs: bool) -> dict[str, Any] | None:
    """For runs/first_steps.html. None once the project has runs and a score."""
    scoring = extensions.scoring_steps(actor)
    if has_runs and scoring.context["has_score"]:
        return None
    keys = ApiKey.of(actor.project).filter(revoked_at=None)
    has_key = any(key.state == "active" and Scope.TRACES_WRITE in key.scopes for key in keys)
    return {"has_key": has_key, "has_runs": has_runs, "scoring": scoring}


def before_the_first_trace(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(request, "runs/first_trace.html", {"first_steps": first_steps(actor, has_runs=False)})


def arrival(actor: Actor) -> HttpResponse:
    """Answers the page that waits for the first trace. Redrawing it sooner would drop a selection."""
    return (
        HttpResponseClientRefresh()
        if StoredRun.production(actor.project).exists()
        else HttpResponse(status=204)
    )

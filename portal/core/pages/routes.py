"""Registers a project's pages under the header's sections and tabs, and builds and reads their URLs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments
from portal.core.scopes import Scope


class Section(StrEnum):
    """The header's links, in the order of the work."""

    OVERVIEW = "Overview"
    RUNS = "Runs"
    REVIEW = "Review"
    EVALUATORS = "Evaluators"
    DATASETS = "Datasets"
    EXPERIMENTS = "Experiments"
    REPLAYS = "Replays"
    GATES = "Gates"
    SETTINGS = "Settings"


@dataclass(frozen=True)
class Page:
    # The path under /p/<project>/.
    route: str
    name: str
    # Called with the request, the Actor and the route's parts.
    view: Callable[..., HttpResponse]
    _: KW_ONLY
    section: Section
    tab: str
    opens_tab: bool
    scopes: tuple[Scope, ...]
    # Only a page that writes accepts POST.
    writes: bool


PAGES: list[Page] = []


class Tab:
    """A group of pages under one navigation link, which opens the page that was added first."""

    def __init__(self, section: Section, label: str, *scopes: Scope) -> None:
        self.section, self.label, self.scopes = section, label, scopes
        self.is_empty = True

    def page(
        self, route: str, name: str, view: Callable[..., HttpResponse], writes: Scope | None = None
    ) -> None:
        page = Page(
            route,
            name,
            view,
            section=self.section,
            tab=self.label,
            opens_tab=self.is_empty,
            scopes=(*self.scopes, writes) if writes else self.scopes,
            writes=writes is not None,
        )
        PAGES.append(page)
        self.is_empty = False


def page_url(actor: Actor, name: str, /, *parts: Any, **query: Any) -> str:
    path = reverse(f"admin:{name}", args=[actor.project.slug, *parts])
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


def query_for(model: type[Arguments], request: HttpRequest) -> dict[str, str]:
    """The query parameters that are fields of the model, without the empty ones that a form also sends."""
    names = {field.alias or name for name, field in model.model_fields.items()}
    query = {
        name: value.strip() for name, value in request.GET.dict().items() if name in names and value.strip()
    }
    # A date or time picker gives no zone, and pages are in UTC.
    for name in query.keys() & {"from", "to"}:
        with suppress(ValueError):
            time = datetime.fromisoformat(query[name])
            query[name] = (time if time.tzinfo else time.replace(tzinfo=UTC)).isoformat()
    return query

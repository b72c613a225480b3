"""Each app's `admin` module lists its pages here, and the admin site serves them."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum

from django.http import HttpResponse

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
    # Under /p/<project>/.
    route: str
    name: str
    # Called with the request, the Actor and the route's parts.
    view: Callable[..., HttpResponse]
    _: KW_ONLY
    section: Section
    tab: str
    opens_tab: bool
    scopes: tuple[Scope, ...]
    # Other pages refuse POST.
    writes: bool


PAGES: list[Page] = []


class Tab:
    """A group of pages that one link leads to. The first one added is where it leads."""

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

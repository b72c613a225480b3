"""What the header of every page shows."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse

from portal.core.actors import Actor
from portal.core.authentication import memberships_of
from portal.core.models import User
from portal.core.pages.routes import PAGES, Page, Section
from portal.core.people.verification import is_verified
from portal.core.scopes import Scope

_entered: WeakKeyDictionary[HttpRequest, tuple[Actor, Page, bool]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Link:
    label: str
    url: str
    current: bool


def enter(request: HttpRequest, actor: Actor, page: Page, workers_stalled: bool = False) -> None:
    _entered[request] = actor, page, workers_stalled


def navigation(request: HttpRequest) -> dict[str, Any]:
    everywhere = {
        "memberships": memberships_of(request),
        "single_sign_on": bool(settings.OIDC_ISSUER),
        # Called by the template, so only by a page that asks.
        "address_verified": lambda: isinstance(request.user, User) and is_verified(request.user),
    }
    if request not in _entered:
        return everywhere
    actor, here, workers_stalled = _entered[request]

    def link(label: str, page: Page, current: bool) -> Link:
        return Link(label, reverse(f"admin:{page.name}", args=[actor.project.slug]), current)

    tabs = [page for page in PAGES if page.opens_tab and actor.scopes.issuperset(page.scopes)]
    by_section = {section: [page for page in tabs if page.section is section] for section in Section}
    return everywhere | {
        "actor": actor,
        "project": actor.project,
        "workers_stalled": workers_stalled,
        "can": {scope.name.lower(): scope in actor.scopes for scope in Scope},
        "sections": [
            link(each, pages[0], each is here.section) for each, pages in by_section.items() if pages
        ],
        "tabs": [link(page.tab, page, page.tab == here.tab) for page in by_section[here.section]],
    }

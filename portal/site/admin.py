"""The one admin site that is the whole portal, and the navigation in its header.

It holds no `ModelAdmin`, because those save rows directly, know nothing of projects and page by offset. Each
app registers pages instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from allauth.account.views import login, logout
from django.conf import settings
from django.contrib.admin import AdminSite
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, URLResolver, path, reverse
from django.views.decorators.http import require_http_methods

from portal.core.actors import Actor, Channel, person_actor
from portal.core.authentication import base_url, memberships_of, refuse_waiting_role
from portal.core.models import User
from portal.core.pages.routes import PAGES, Page, Section
from portal.core.pages.submissions import apply_once, resume
from portal.core.people.verification import is_verified, waiting_roles
from portal.core.scopes import Scope
from portal.site.heartbeats import is_stale, last_beat
from replayproof.common.refusals import Refusal

_current_pages: WeakKeyDictionary[HttpRequest, tuple[Actor, Page, bool]] = WeakKeyDictionary()


@dataclass(frozen=True)
class NavigationLink:
    label: str
    url: str
    current: bool


class PortalSite(AdminSite):
    def has_permission(self, request: HttpRequest) -> bool:
        return request.user.is_active

    def get_urls(self) -> list[URLPattern | URLResolver]:
        return [
            path("", self.admin_view(choose_project), name="index"),
            path("admin/", self.admin_view(choose_project)),
            # allauth's own views, since the stock login would skip the second factor.
            path("accounts/login/", login, name="login"),
            path("accounts/logout/", logout, name="logout"),
            *(
                path(f"p/<slug:slug>/{page.route}", self.admin_view(as_member(page)), name=page.name)
                for page in PAGES
            ),
        ]


def as_member(page: Page) -> Callable[..., HttpResponse]:
    """Wrap a page's view, so that only a member of the project with the page's scopes reaches it."""

    @require_http_methods(["GET", "HEAD", "POST"] if page.writes else ["GET", "HEAD"])
    def view(request: HttpRequest, slug: str, **parts: Any) -> HttpResponse:
        return apply_once(request, partial(enter_page, request, slug, parts))

    def enter_page(request: HttpRequest, slug: str, parts: dict[str, Any]) -> HttpResponse:
        membership = memberships_of(request).filter(project__slug=slug).annotate(beat_at=last_beat()).first()
        if membership is None or "\0" in request.path:
            refuse_waiting_role(request.user.pk or 0, slug)
            raise Refusal("not_found", "You have no such page. Check the link, or ask to be invited.", 404)
        actor = person_actor(membership, Channel.PORTAL, base_url(request))
        workers_stalled = membership.role == "admin" and is_stale(membership.beat_at)
        _current_pages[request] = actor, page, workers_stalled
        actor.require(page.scopes)
        show = partial(page.view, request, actor, **parts)
        return resume(request, show) if page.writes else show()

    return view


def choose_project(request: HttpRequest) -> HttpResponse:
    memberships = memberships_of(request)
    waiting = waiting_roles().filter(user_id=request.user.pk or 0)
    if len(memberships) == 1 and not waiting:
        return redirect("admin:overview", memberships[0].project.slug)
    return render(request, "site/projects.html", {"waiting": waiting})


def navigation(request: HttpRequest) -> dict[str, Any]:
    """The context processor that fills the header of every page."""
    everywhere = {
        "memberships": memberships_of(request),
        "single_sign_on": bool(settings.OIDC_ISSUER),
        # A callable, so that only a page that uses it makes the query.
        "address_verified": lambda: isinstance(request.user, User) and is_verified(request.user),
    }
    if request not in _current_pages:
        return everywhere
    actor, here, workers_stalled = _current_pages[request]

    def link(label: str, page: Page, current: bool) -> NavigationLink:
        return NavigationLink(label, reverse(f"admin:{page.name}", args=[actor.project.slug]), current)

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


class PortalFormRenderer(TemplatesSetting):
    form_template_name = "core/fields.html"
    field_template_name = "core/field.html"


site = PortalSite()

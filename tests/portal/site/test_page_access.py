import re

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver

from portal.core.pages.routes import PAGES
from portal.core.scopes import Scope
from tests.support.pages import addresses, words
from tests.support.requests import MARK, everything_stored

WRITING = {page.name for page in PAGES if page.writes}
FOR_ADMINS = WRITING | {page.name for page in PAGES if Scope.PROJECT_ADMIN in page.scopes}
FOR_ADMINS |= {"erasures", "erasure"}


def test_an_admin_opens_every_page_and_opening_changes_nothing(team):
    pages, browser = addresses(team), team.browser()
    before = everything_stored(team.project)
    for name, address in pages.items():
        answer = browser.get(address)
        assert answer.status_code == 200, name
        assert "script-src 'self';" in answer["Content-Security-Policy"], name
        assert "no-store" in answer["Cache-Control"], name
        assert not re.search(
            r"\b(SUBJECT|EVALUATOR)_KIND_|AGENT_RUN_STATUS_|None(?! of| is)", words(answer)
        ), name
    assert everything_stored(team.project) == before


@pytest.mark.slow
def test_every_page_of_an_empty_project_opens_or_says_what_is_missing(team, outsiders):
    for name, address in addresses(team, "other").items():
        answer = outsiders.browser().get(address, follow=True)
        assert answer.status_code in (200, 404), name
        assert MARK not in answer.text.partition("<main")[2], name
    assert "replayproof traces upload" in words(outsiders.browser().get("/p/other/"))


def test_an_outsider_finds_no_page(team, outsiders):
    pages, browser = addresses(team), outsiders.browser()
    before = everything_stored(team.project)
    absent = words(browser.get("/p/no-such-project/"), 404)
    for name, address in pages.items():
        assert words(browser.get(address), 404) == absent, name
        assert browser.post(address).status_code == (404 if name in WRITING else 405), name
    assert everything_stored(team.project) == before


@pytest.mark.slow
@pytest.mark.parametrize("role", ["viewer", "reviewer"])
def test_other_roles_read_and_only_a_reviewer_judges(team, role):
    barred = FOR_ADMINS - ({"annotate", "review"} if role == "reviewer" else set())
    pages, browser = addresses(team), team.browser(role)
    for name, address in pages.items():
        answer = browser.get(address)
        assert answer.status_code == (403 if name in barred else 200), name
        if name in barred or name not in WRITING:
            assert browser.post(address).status_code == (403 if name in WRITING else 405), name
        for closed in barred:
            assert f'"{pages[closed].partition("?")[0]}' not in answer.text, f"{name} links to {closed}"


def test_neither_a_visitor_nor_a_key_opens_a_page(team):
    key = team.new_key().key
    visitors = Client(), Client(headers={"Authorization": f"Bearer {key}", "X-API-Key": key})
    for address in ["/", *addresses(team).values()]:
        for visitor in visitors:
            assert visitor.get(address)["Location"].startswith("/accounts/login/?next="), address


def test_a_form_from_another_site_is_refused(team):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(team.people["admin"])
    said = words(browser.post("/p/support/starter-evaluators/"), 403)
    assert "The form was not accepted" in said
    assert "csrf_failed" in said


def test_no_route_escapes_the_walks():
    """Pages are walked here and operations in tests/api. Anything else must hold no project's data."""

    def routes(patterns, prefix=""):
        for each in patterns:
            route = prefix + str(each.pattern)
            yield from routes(each.url_patterns, route) if isinstance(each, URLResolver) else [route]

    walked = {f"p/<slug:slug>/{page.route}" for page in PAGES}
    others = {
        route
        for route in routes(get_resolver().url_patterns)
        if not route.startswith(("accounts/", "api/v1/"))
    }
    signing_in = {f"api/auth/{name}" for name in ("device", "token", "whoami", "logout")}
    signing_in |= {f"oauth/{name}" for name in ("register", "authorize", "token", "revoke")}
    discovery = "authorization-server", "protected-resource", "protected-resource/mcp"
    signing_in |= {f".well-known/oauth-{name}" for name in discovery}
    watching = {"healthz", "healthz/strict", "metrics"}
    assert others - walked == {"", "admin/", "v1/traces", "invitations/<str:secret>/", *watching, *signing_in}


@pytest.mark.slow
@pytest.mark.parametrize("odd", ["%00%F0%9F%92%A5'", "9" * 30, "0001-01-01"])
def test_odd_values_in_an_address_never_fail_the_server(team, odd):
    names = (
        "q status tool scored_by score from to days cursor limit page step revision version against "
        "evaluator evaluator_id subject_ref id email kind run_ids operation model "
        "origin rule_id queue_id rubric_id width cell format task "
        "replay_id baseline_replay_id dataset_id suite_id"
    )
    browser = team.browser()

    def tried(address, names):
        query = "&".join(f"{name}={odd}" for name in names)
        answer = browser.get(f"{address}{'&' if '?' in address else '?'}{query}")
        assert answer.status_code in (200, 400, 404), (address, names)
        # One refused value would hide the others.
        if answer.status_code != 200 and len(names) > 1:
            refused = {name for name in names if re.search(rf"\b{name}: ", words(answer, answer.status_code))}
            halves = names[: len(names) // 2], names[len(names) // 2 :]
            for rest in [[name for name in names if name not in refused]] if refused else halves:
                tried(address, rest)

    for address in addresses(team).values():
        tried(address, names.split())

import re

import pytest
from django.test import Client

from portal.core.models import Membership, User
from tests.support.pages import confirmed, link, words
from tests.support.portal import PASSWORD

SETTINGS = "/p/support/settings/"
TWICE = {"password": PASSWORD, "again": PASSWORD}


def invite(team, email):
    shown = confirmed(team.browser(), f"{SETTINGS}people/invite/", {"email": email, "role": "reviewer"})
    return re.search(r"http\S+", words(shown))[0]


def role_of(team, email):
    return Membership.of(team.project).filter(user__email=email).values_list("role", flat=True).first()


def test_a_newcomer_joins_by_link_once(team):
    address, newcomer = invite(team, "New@Example.com"), Client()
    assert "too common" in words(newcomer.post(address, {"password": "password", "again": "password"}))
    assert "passwords differ" in words(newcomer.post(address, TWICE | {"again": "other"}))
    assert newcomer.post(address, TWICE)["Location"] == "/p/support/"
    assert newcomer.get("/p/support/").status_code == 200
    assert role_of(team, "new@example.com") == "reviewer"
    assert "invitation_closed" in words(Client().post(address, dict.fromkeys(TWICE, "another phrase")), 404)
    # A second click, whose browser did or did not get the first one's session.
    for again in (newcomer, Client()):
        assert again.post(address, TWICE)["Location"] == "/p/support/"
        assert again.get("/p/support/").status_code == 200
    assert "Joined the project as reviewer" in words(team.browser().get(f"{SETTINGS}audit/"))


def test_a_link_never_opens_or_resets_an_account_that_exists(team, outsiders):
    theirs = outsiders.people["admin"]
    address, visitor = invite(team, theirs.email), Client()
    assert "Sign in to accept" in words(visitor.post(address, dict.fromkeys(TWICE, "a new long phrase")))
    assert "Sign out to accept" in words(team.browser().post(address))
    assert User.objects.get(pk=theirs.pk).check_password(PASSWORD)
    assert role_of(team, theirs.email) is None
    outsiders.browser().post(address)
    assert role_of(team, theirs.email) == "reviewer"
    assert "other admin support reviewer" in words(outsiders.browser().get("/"))


def test_a_withdrawn_link_stops_working(team):
    address = invite(team, "new@example.com")
    confirmed(team.browser(), link(team.browser().get(f"{SETTINGS}people/"), "Withdraw"))
    assert Client().get(address).status_code == 404


def test_a_key_is_shown_once_and_can_be_revoked(team):
    admin, form = team.browser(), {"name": "Agent", "scopes": ["traces:read"], "expires_on": "2999-01-01"}
    shown = confirmed(admin, f"{SETTINGS}keys/new/", form)
    key = re.search(r"rp_\S+", words(shown))[0]
    script = Client(headers={"X-API-Key": key})
    assert key in words(shown)
    assert script.get("/api/v1/runs").status_code == 200
    reloaded = admin.get(f"{SETTINGS}keys/new/?{shown.request['QUERY_STRING']}")
    assert "was shown once" in words(reloaded)
    for later in (reloaded, admin.get(f"{SETTINGS}keys/"), admin.get(f"{SETTINGS}audit/")):
        assert key not in words(later)
    confirmed(admin, link(admin.get(f"{SETTINGS}keys/"), "Revoke"))
    assert script.get("/api/v1/runs").status_code == 401


@pytest.mark.parametrize(
    ("page", "role"), [("role/", "admin"), ("remove/?email=viewer@support.example", None)]
)
def test_a_change_of_role_holds_at_once(team, page, role):
    viewer = team.browser("viewer")
    confirmed(
        team.browser(), f"{SETTINGS}people/{page}", {"email": "viewer@support.example", "role": "admin"}
    )
    assert viewer.get(f"{SETTINGS}keys/").status_code == (200 if role else 404)

"""The portal's half of `replayproof login`."""

from datetime import timedelta
from urllib.parse import urlencode

import pytest
from allauth.idp.oidc import models as oidc
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.test import Client
from django.utils import timezone

from portal.core.models import AuditEntry
from portal.core.operator_commands import ensure_member
from replayproof.cli.account import CLIENT, GRANT
from tests.support.portal import PASSWORD
from tests.support.team import Api, refusal


@pytest.fixture(autouse=True)
def poll_at_will(settings):
    settings.IDP_OIDC_DEVICE_CODE_INTERVAL = 0


def post(route, form):
    return Client().post(route, urlencode(form), "application/x-www-form-urlencoded").json()


def new_code():
    return post("/api/auth/device", CLIENT)


def redeem(code):
    form = CLIENT | {"grant_type": GRANT, "device_code": code["device_code"]}
    return post("/api/auth/token", form)


def logged_in(team, role="admin"):
    code = new_code()
    team.browser(role).post(code["verification_uri_complete"], {"action": "confirm"})
    token = redeem(code)
    assert token.keys() == {"access_token", "token_type", "expires_in"}, token
    assert redeem(code)["error"] == "invalid_grant"
    return Api(Client(headers={"Authorization": f"Bearer {token['access_token']}"}))


def test_a_session_is_one_token_for_twelve_hours_that_opens_no_page(team):
    api = logged_in(team)
    token = oidc.Token.objects.get()
    assert token.expires_at - token.created_at == timedelta(hours=12)
    assert api.read("/runs")["runs"] == []
    for page in ("/p/support/", "/accounts/command-line/", new_code()["verification_uri_complete"]):
        assert api.client.get(page)["Location"].startswith("/accounts/login/")
    oidc.Token.objects.update(expires_at=timezone.now())
    assert refusal(api.get("/runs")) == (401, "session_expired")


def test_a_password_without_the_second_factor_approves_nothing(team):
    TOTP.activate(team.people["admin"], generate_totp_secret())
    browser, code = Client(), new_code()
    asked = browser.post("/accounts/login/", {"login": "admin@support.example", "password": PASSWORD})
    assert "2fa" in asked["Location"]
    browser.post(code["verification_uri_complete"], {"action": "confirm"})
    assert redeem(code)["error"] == "authorization_pending"


@pytest.mark.parametrize("change", [{"password": "another hash"}, {"is_active": False}])
def test_a_changed_account_ends_the_session(team, change):
    api, person = logged_in(team), team.people["admin"]
    type(person).objects.filter(pk=person.pk).update(**change)
    assert refusal(api.get("/runs")) == (401, "session_revoked")


def test_another_clients_token_is_no_person(team):
    api = logged_in(team)
    oidc.Token.objects.update(client=oidc.Client.objects.create(id="an-agent"))
    assert refusal(api.get("/runs")) == (401, "key_invalid")


def test_the_role_is_the_present_one_in_the_named_project(team, outsiders):
    api, email = logged_in(team, "viewer"), "viewer@support.example"
    assert refusal(api.get("/keys")) == (403, "scope_missing")
    assert refusal(api.get("/runs", project_id="other")) == (404, "not_found")
    ensure_member(outsiders.project, email, "admin", None)
    assert refusal(api.get("/keys")) == (400, "project_required")
    assert api.read("/keys", project_id="other")["keys"] == []


def test_only_its_owner_revokes_a_session_and_both_ends_are_audited(team):
    api, form = logged_in(team, "viewer"), {"session": oidc.Token.objects.get().pk}
    team.browser("admin").post("/accounts/command-line/", form)
    assert api.get("/runs").status_code == 200
    team.browser("viewer").post("/accounts/command-line/", form)
    assert refusal(api.get("/runs")) == (401, "session_revoked")
    entries = AuditEntry.of(team.project).filter(operation="change_sign_in").order_by("pk")
    assert [*entries.values_list("channel", "summary")] == [
        ("cli", "Signed in on the command line."),
        ("portal", "Revoked a command-line session."),
    ]


def test_the_address_is_the_public_one_and_codes_are_rationed(db, settings):
    settings.PUBLIC_URL = "https://portal.example"
    settings.ACCOUNT_RATE_LIMITS = {"device_code": "1/d/ip"}
    assert new_code()["verification_uri"] == "https://portal.example/accounts/device/"
    assert new_code()["error"] == "slow_down"

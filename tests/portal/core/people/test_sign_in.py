import re
import time
from datetime import timedelta

import pytest
from allauth.mfa.totp.internal.auth import format_hotp_value, hotp_value
from django.contrib.sessions.models import Session
from django.test import Client
from django.utils import timezone

from portal.core.models import AuditEntry, SignInLink, User
from portal.core.operator_commands import issue_sign_in_link, remove_second_factors
from tests.support.pages import words
from tests.support.portal import PASSWORD

LOGIN = "/accounts/login/"
ADMIN = "admin@support.example"


def sign_in(email=ADMIN, password=PASSWORD, **more):
    browser = Client()
    browser.answer = browser.post(LOGIN, {"login": email, "password": password, **more})
    return browser


def is_in(browser):
    return browser.get("/p/support/").status_code == 200


def code(secret):
    return format_hotp_value(hotp_value(secret, int(time.time()) // 30))


def test_a_session_lives_on_the_server_and_ends_with_signing_out(team):
    browser = sign_in(ADMIN.upper())
    assert is_in(browser)
    cookie = browser.cookies["sessionid"].value
    assert Session.objects.filter(pk=cookie).exists()
    browser.post("/accounts/logout/")
    browser.cookies["sessionid"] = cookie
    assert not is_in(browser)


def test_guessing_passwords_is_stopped(team):
    assert not any(is_in(sign_in(password=f"guess {number}")) for number in range(5))
    refused = sign_in()
    assert not is_in(refused)
    assert "Too many failed" in words(refused.answer)


def test_sign_in_never_leads_to_another_site(team):
    assert sign_in(next="https://elsewhere.example/").answer["Location"] == "/"


def test_signup_is_closed(db):
    answer = Client().post("/accounts/signup/", {"email": "a@example.com", "password1": PASSWORD})
    assert "By invitation only" in words(answer)
    assert not User.objects.exists()


@pytest.mark.parametrize("late", [False, True])
def test_a_link_signs_in_once_and_only_in_time(team, late):
    address, first, second = issue_sign_in_link(ADMIN, ""), Client(), Client()
    if late:
        SignInLink.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    first.get(address)
    assert "link_closed" in words(second.get(address), 404)
    assert (is_in(first), is_in(second)) == (not late, False)


@pytest.mark.django_db(transaction=True)
def test_a_second_factor_is_asked_for_after_a_password_and_after_a_link(team):
    browser = sign_in()
    browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    shown = browser.get("/accounts/2fa/totp/activate/")
    secret = re.search(r'value="([A-Z2-7]{32})"', shown.text)[1]
    browser.post("/accounts/2fa/totp/activate/", {"code": code(secret)})
    assert AuditEntry.of(team.project).filter(actor=ADMIN, summary="Added a second factor.").exists()

    linked = Client()
    linked.get(issue_sign_in_link(ADMIN, ""))
    again = sign_in()
    assert again.answer["Location"] == "/accounts/2fa/authenticate/"
    assert not is_in(linked) and not is_in(again)
    assert again.get("/api/v1/runs").status_code == 401

    again = sign_in()
    assert "Incorrect code" in words(again.post("/accounts/2fa/authenticate/", {"code": "no"}))
    again.post("/accounts/2fa/authenticate/", {"code": code(secret)})
    assert is_in(again)

    assert (remove_second_factors(ADMIN), remove_second_factors(ADMIN)) == (True, False)
    assert is_in(sign_in())


def test_a_changed_password_is_audited_and_ends_other_sessions(team):
    here, elsewhere, new = sign_in(), sign_in(), "another long phrase"
    here.post("/accounts/password/change/", {"oldpassword": PASSWORD, "password1": new, "password2": new})
    assert (is_in(here), is_in(elsewhere), is_in(sign_in(password=new))) == (True, False, True)
    assert "Changed their password." in words(here.get("/p/support/settings/audit/"))


def test_adding_a_second_factor_asks_again_only_for_a_password_that_exists(team):
    assert "/reauthenticate/" in sign_in().get("/accounts/2fa/totp/activate/")["Location"]
    team.people["viewer"].set_unusable_password()
    team.people["viewer"].save()
    assert "scan the QR code" in words(team.browser("viewer").get("/accounts/2fa/totp/activate/"))

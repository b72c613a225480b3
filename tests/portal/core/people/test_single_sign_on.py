"""The whole redirect flow, against an OpenID Connect provider that the test runs on loopback."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.test import Client

from portal.core.models import Membership, User
from portal.core.operator_commands import ensure_member
from portal.site.settings import single_sign_on
from tests.support.pages import words
from tests.support.portal import PASSWORD


class Provider(BaseHTTPRequestHandler):
    def do_GET(self):
        base = self.server.url
        endpoints = {f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "userinfo")}
        self.answer(self.server.person if self.path == "/userinfo" else {"issuer": base, **endpoints})

    def do_POST(self):
        self.server.exchanged = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.answer({"access_token": "granted", "token_type": "Bearer"})

    def answer(self, document):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *details):
        pass


@pytest.fixture
def provider(settings, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        server.url = settings.OIDC_ISSUER = f"http://127.0.0.1:{server.server_port}"
        settings.SOCIALACCOUNT_PROVIDERS = single_sign_on({"ISSUER": server.url, "CLIENT_ID": "portal"})
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def arrive(browser, provider, email, verified=True, then="/", process="login"):
    provider.person = {"sub": email, "email": email, "email_verified": verified}
    sent = dict(
        parse_qsl(
            urlsplit(
                browser.post("/accounts/oidc/sso/login/", {"next": then, "process": process})["Location"]
            ).query
        )
    )
    answer = browser.get(sent["redirect_uri"], {"code": "c", "state": sent["state"]}, follow=True)
    proof = hashlib.sha256(provider.exchanged["code_verifier"].encode()).digest()
    assert base64.urlsafe_b64encode(proof).rstrip(b"=").decode() == sent["code_challenge"]
    return answer


def test_the_button_shows_only_when_a_provider_is_set(db, request):
    assert "Continue with" not in words(Client().get("/accounts/login/"))
    url = request.getfixturevalue("provider").url
    answer = Client().get("/accounts/login/")
    assert "Continue with single sign-on" in words(answer)
    assert url in answer["Content-Security-Policy"]


@pytest.mark.parametrize("verified", [True, False])
def test_only_a_verified_address_opens_a_member_s_account(team, provider, verified):
    browser = Client()
    arrive(browser, provider, "viewer@support.example", verified)
    assert (browser.get("/p/support/").status_code == 200) == verified
    assert User.objects.get(email="viewer@support.example").check_password(PASSWORD)


def test_an_uninvited_person_gets_no_account(team, provider):
    assert "By invitation only" in words(arrive(Client(), provider, "visitor@example.com"))
    assert not User.objects.filter(email="visitor@example.com").exists()


def test_an_invited_person_gets_an_account_and_joins(team, provider):
    address = urlsplit(team.do("create_invitation", email="new@example.com", role="viewer").url).path
    browser = Client()
    browser.get(address)
    assert "By invitation only" in words(arrive(browser, provider, "other@example.com", then=address))
    assert "Join the project" in words(arrive(browser, provider, "New@example.com", then=address))
    browser.post(address)
    assert Membership.of(team.project).get(user__email="new@example.com").role == "viewer"


def test_a_person_sees_their_connection_and_cannot_remove_their_only_way_in(team, provider):
    browser, page = Client(), "/accounts/3rdparty/"
    ensure_member(team.project, "new@example.com", "viewer", None)
    arrive(browser, provider, "new@example.com")
    shown = browser.get(page)
    assert "You can sign in as" in words(shown) and "Connect single sign-on" in words(shown)
    (account,) = shown.context["form"].accounts
    assert "Your account has no password" in words(browser.post(page, {"account": account.pk}))

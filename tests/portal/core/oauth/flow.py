"""An OAuth client's requests, one at a time, for tests inside this process."""

from base64 import urlsafe_b64encode
from hashlib import sha256
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.test import Client, RequestFactory

from portal.core.oauth.clients import AGENT_SCOPES
from portal.site.mcp.asgi import authenticate
from portal.site.mcp.tools import call_tool
from replayproof.common.refusals import Refusal
from tests.support.team import Api

CALLBACK = "http://127.0.0.1:4567/callback"
VERIFIER = "v" * 43
CHALLENGE = urlsafe_b64encode(sha256(VERIFIER.encode()).digest()).decode().rstrip("=")


def post(address, body, *content_type):
    return Client(enforce_csrf_checks=True).post(address, body, *content_type)


def register(**metadata):
    return post(
        "/oauth/register",
        {"redirect_uris": [CALLBACK], "client_name": "Helper"} | metadata,
        "application/json",
    )


def error(response):
    return response.status_code, response.json()["error"]


def returned(response):
    """What the browser takes to the client."""
    return dict(parse_qsl(urlsplit(response["Refresh"].removeprefix("0; url=")).query))


def _present(fields):
    return {name: value for name, value in fields.items() if value is not None}


class Agent:
    def __init__(self, callback=CALLBACK, **metadata):
        self.callback = callback
        self.client_id = register(redirect_uris=[callback], **metadata).json()["client_id"]

    def consent_page(self, **changes):
        asked = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.callback,
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "state": "a b&c",
            "resource": "http://testserver/mcp",
        }
        return f"/oauth/authorize?{urlencode(_present(asked | changes), doseq=True)}"

    def answer(self, browser, project="support", scopes=AGENT_SCOPES, action="grant"):
        return browser.post(self.consent_page(), {"project": project, "scopes": scopes, "action": action})

    def approve(self, browser, **choices):
        self.code = returned(self.answer(browser, **choices))["code"]
        return self

    def connect(self, browser, **choices):
        assert self.approve(browser, **choices).redeem().status_code == 200
        return self

    def redeem(self, **changes):
        proof = {"code": self.code, "code_verifier": VERIFIER, "redirect_uri": self.callback}
        return self._exchange({"grant_type": "authorization_code"} | proof | changes)

    def refresh(self, **changes):
        return self._exchange(
            {"grant_type": "refresh_token", "refresh_token": self.tokens["refresh_token"]} | changes
        )

    def _exchange(self, form):
        answer = post("/oauth/token", _present({"client_id": self.client_id} | form))
        if answer.status_code == 200:
            self.tokens = answer.json()
        return answer

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.tokens['access_token']}"}

    @property
    def api(self):
        return Api(Client(headers=self.headers))

    def call(self, tool, /, **arguments):
        """As /mcp does it, less the SDK. test_official_client.py goes through that."""
        caller = authenticate(RequestFactory().post("/mcp", headers=self.headers), b"")
        return call_tool(tool, caller, arguments)

    def write(self, tool, /, **arguments):
        token = self.call(tool, **arguments)["preview"]["confirm_token"]
        return self.call(tool, **arguments, confirm_token=token)["receipt"]

    def refused(self, tool="list_runs", /, **arguments):
        """The refusal's code, or None."""
        try:
            self.call(tool, **arguments)
        except Refusal as refusal:
            return refusal.code
        return None

"""The official MCP client against a real `serve`, with a person in Chromium."""

from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx
import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata
from playwright.sync_api import expect

from tests.browser.checks import check
from tests.portal.traces.spans import as_json, request, run_id, turn
from tests.support.portal import DIRECT, PASSWORD
from tests.support.requests import exact, rule

AWKWARD = "<img src=x> مرحبا " + "W" * 42


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


class Assistant:
    """Runs the client in a thread, since Playwright has this one's event loop."""

    def __init__(self, served, loop):
        self.url, self.loop, self.opened, self.auth = f"{served.url}/mcp", loop, Future(), None

    async def open_url(self, url):
        self.opened.set_result(url)

    async def _call(self, tool, arguments):
        async with (
            httpx2.AsyncClient(auth=self.auth, **DIRECT) as http,
            Client(streamable_http_client(self.url, http_client=http)) as client,
        ):
            return (await client.call_tool(tool, arguments)).structured_content

    def begin(self):
        """The first call, and the address that the person is sent to meanwhile."""
        first = self.loop.start_task_soon(self._call, "list_runs", {})
        wait([first, self.opened], 90, FIRST_COMPLETED)
        assert not first.done(), first.result()
        return first, self.opened.result(0)

    def call(self, tool, /, **arguments):
        return self.loop.start_task_soon(self._call, tool, arguments).result(90)

    def write(self, tool, /, **arguments):
        token = self.call(tool, **arguments)["preview"]["confirm_token"]
        return self.call(tool, **arguments, confirm_token=token)["receipt"]


@contextmanager
def listening(answers):
    """A callback that, like a hosted client's, sends the browser on to another origin."""

    class Callback(BaseHTTPRequestHandler):
        def do_GET(self):
            if query := dict(parse_qsl(urlsplit(self.path).query)):
                answers.put(AuthorizationCodeResult(**query))
            self.send_response(302 if query else 200)
            self.send_header("Location", f"http://localhost:{self.server.server_port}/done")
            self.end_headers()
            self.wfile.write(b"Back in the client")

    with ThreadingHTTPServer(("127.0.0.1", 0), Callback) as server:
        Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/callback"
        finally:
            server.shutdown()


@pytest.fixture(scope="module", autouse=True)
def two_projects(served):
    (served.folder / "traces.json").write_bytes(as_json(request(*turn(1, answer="Yes."))))
    served.json("traces", "upload", "traces.json")
    person = "support@example.com --project billing --role viewer"
    served.administer("create-project billing", f"create-user {person}")


@pytest.fixture
def assistant(served):
    with start_blocking_portal() as loop:
        yield Assistant(served, loop)
        loop.call(loop.stop, True)


@pytest.fixture
def page(chromium, served):
    """Not signed in. A form that the policy blocks would show among the console's errors."""
    with chromium.new_context(base_url=served.url) as context:
        context.route(
            lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"), lambda to: to.abort()
        )
        page, problems = context.new_page(), []
        page.on("console", lambda said: "Content Security Policy" in said.text and problems.append(said.text))
        yield page
    assert problems == []


def reach_consent(page, address):
    page.goto(address)
    page.get_by_label("Email").fill("support@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_label("Project").select_option("support")


def refusal_at_mcp(served, token):
    answer = httpx.post(f"{served.url}/mcp", json={}, headers={"Authorization": f"Bearer {token}"}, **DIRECT)
    assert "resource_metadata=" in answer.headers["WWW-Authenticate"]
    return answer.status_code, answer.json()["error"]["data"]["code"]


def test_a_person_connects_an_agent_which_works_refreshes_and_is_revoked(served, assistant, page):
    storage, answers = Storage(), Queue()
    with listening(answers) as callback:
        assistant.auth = OAuthClientProvider(
            assistant.url,
            OAuthClientMetadata(client_name=AWKWARD, redirect_uris=[callback]),
            storage,
            assistant.open_url,
            partial(anyio.to_thread.run_sync, partial(answers.get, timeout=90), abandon_on_cancel=True),
        )
        first, address = assistant.begin()
        reach_consent(page, address)
        expect(page.locator(".facts")).to_contain_text(AWKWARD)
        check(page)
        expect(page.get_by_role("checkbox", checked=True)).to_have_count(6)
        page.get_by_label("scores:read").uncheck()
        page.get_by_role("button", name="Connect").click()
        expect(page.get_by_text("Back in the client")).to_be_visible(timeout=30_000)
    assert [run["run_id"] for run in first.result(90)["runs"]] == [run_id(1)]

    assistant.write("create_evaluator", **rule())
    assistant.write("evaluate_subject", evaluator=exact(), subject_ref=run_id(1))
    (result,) = assistant.call("list_evaluation_results")["results"]
    assert result["origin"].startswith("agent:") and result["numeric_value"] == 1
    judgment = {"subject_ref": run_id(1), "metric_name": "polite", "label": "pass"}
    assert assistant.call("submit_annotation", **judgment)["error"]["code"] == "human_session_required"
    assert assistant.call("list_annotations")["error"]["code"] == "scope_missing"
    assert assistant.call("list_runs", project_id="billing")["error"]["code"] == "not_found"

    before, assistant.auth.context.token_expiry_time = storage.tokens, 1
    assert assistant.call("list_runs")["runs"]
    assert storage.tokens.refresh_token != before.refresh_token

    for address in ("/accounts/agents/", "/p/support/settings/agents/"):
        page.goto(address)
        check(page)
    page.get_by_role("link", name="Revoke").click()
    check(page)
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("row", name=AWKWARD)).to_contain_text("Revoked")
    assert refusal_at_mcp(served, storage.tokens.access_token) == (401, "agent_revoked")
    assistant.opened = Future()
    answers.put(AuthorizationCodeResult(code="", state=""))
    with pytest.raises(ExceptionGroup):
        assistant.call("list_runs")
    assert "/oauth/authorize?" in assistant.opened.result(0)
    assert "Traceback" not in served.log


def test_the_sdk_s_browser_login_connects_refreshes_and_signs_out(served, assistant, page):
    direct = partial(httpx2.AsyncClient, **DIRECT)
    assistant.auth = BrowserAuth("Newer", open_url=assistant.open_url, http_client_factory=direct)
    first, address = assistant.begin()
    reach_consent(page, address)
    page.get_by_role("button", name="Connect").click()
    page.wait_for_url(lambda url: not url.startswith(served.url))
    assert first.result(90)["runs"]
    login = assistant.auth.for_server(assistant.url)
    assistant.loop.call(login.refresh)
    assert assistant.call("list_runs")["runs"]
    token = assistant.loop.call(login.get_access_token)
    assert assistant.loop.call(login.delete_tokens)
    assert refusal_at_mcp(served, token) == (401, "agent_revoked")
    page.goto("/accounts/agents/")
    expect(page.get_by_text("No agent is connected")).to_be_visible()
    check(page)

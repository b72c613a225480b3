"""The official MCP client, over HTTP and stdio, for tests that are not async."""

import json
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import httpx
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.cli.login_flow import log_in
from tests.portal.traces.spans import request
from tests.support.portal import DIRECT

AGENT_SCOPES = "traces:read,evals:read,evals:write,scores:read,scores:write,mcp:read,mcp:write"
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


class Agent:
    def __init__(self, loop, client):
        self.loop, self.client = loop, client

    def tools(self):
        return {tool.name: tool for tool in self.loop.call(self.client.list_tools).tools}

    def answer(self, name, arguments):
        """The client checks it against the tool's output schema."""
        result = self.loop.call(partial(self.client.call_tool, name, arguments))
        (text,) = result.content
        assert json.loads(text.text) == result.structured_content
        assert result.is_error == ("error" in result.structured_content)
        return result.structured_content

    def call(self, name, /, **arguments):
        answer = self.answer(name, arguments)
        assert "error" not in answer, answer
        return answer

    def refusal(self, name, /, **arguments):
        return self.answer(name, arguments)["error"]

    def write(self, name, /, **arguments):
        token = self.call(name, **arguments)["preview"]["confirm_token"]
        return self.call(name, **arguments, confirm_token=token)["receipt"]


@contextmanager
def _connected(client):
    with start_blocking_portal() as loop, loop.wrap_async_context_manager(client) as entered:
        yield Agent(loop, entered)


def at_url(url, headers, mode="auto"):
    @asynccontextmanager
    async def client():
        async with (
            httpx2.AsyncClient(headers=headers, **DIRECT) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as entered,
        ):
            yield entered

    return _connected(client())


def over_http(portal, secret, mode="auto"):
    return at_url(f"{portal.url}/mcp", {"Authorization": f"Bearer {secret}"}, mode)


def by_command(command, arguments, env, mode="auto"):
    return _connected(Client(StdioServerParameters(command=command, args=arguments, env=env), mode=mode))


def over_stdio(portal, key, mode="auto"):
    return by_command(portal.command, ["mcp"], portal.env | {"REPLAYPROOF_API_KEY": key}, mode)


def new_key(portal, token, scopes=AGENT_SCOPES):
    return write_over_rest(portal, token, "/keys", {"name": "Agent", "scopes": scopes.split(",")})["key"]


def login_token(portal):
    log_in(portal)
    (stored,) = (portal.folder / "config" / "logins").iterdir()
    return json.loads(stored.read_text())["token"]


def record(portal, *spans):
    headers = {"X-API-Key": portal.key, "Content-Type": "application/x-protobuf"}
    body = request(*spans).SerializeToString()
    httpx.post(f"{portal.url}/v1/traces", content=body, headers=headers, **DIRECT).raise_for_status()


def rest(portal, secret, method, route, **options):
    headers = {"Authorization": f"Bearer {secret}"}
    return httpx.request(method, f"{portal.url}/api/v1{route}", headers=headers, **DIRECT, **options)


def write_over_rest(portal, secret, route, body):
    preview = rest(portal, secret, "POST", route, json=body).json()["structuredContent"]["preview"]
    done = rest(portal, secret, "POST", route, json=body, params={"confirm_token": preview["confirm_token"]})
    return done.json()["structuredContent"]["receipt"]


def post(served, secret, body=PING, **headers):
    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"} | headers
    headers |= {"Authorization": f"Bearer {secret}"}
    content = body if isinstance(body, str) else json.dumps(body)
    return httpx.post(f"{served.url}/mcp", content=content, headers=headers, **DIRECT)


def turned_away(response):
    return response.status_code, response.json()["error"]["data"]["code"]


def put_together(ask):
    """Follows every `part`, as a reader would. `ask(part)` makes the call, and `ask(None)` the first."""
    whole = ask(None)
    waiting = whole.pop("shortened", [])
    while waiting:
        note = waiting.pop(0)
        piece = ask(note["part"])
        holder, name = {"": whole}, ""
        for step in note["path"].split("/")[1:]:
            holder = holder[name]
            name = int(step) if isinstance(holder, list) else step
        assert len(holder[name]) == note["next"] == piece["part"]["offset"]
        if isinstance(holder[name], dict):
            holder[name] |= piece["part"]["value"]
        else:
            holder[name] += piece["part"]["value"]
        waiting += piece["shortened"]
    return whole

"""The trial's MCP endpoint, under the official client and the OpenAI Agents SDK."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest
from mcp import Client, MCPError
from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from replays.engine.scenes.production import define_tool
from replays.engine.tools.mcp import McpService
from replays.engine.trial_server.log import TrialLog
from replays.engine.trial_server.server import TrialServer
from replays.engine.trials.agent_driver import AgentDriver
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import replay, set_scene, settings

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
BLOCK = {"type": "text", "text": "shipped"}
ANSWERS = {
    "text": {"result": "shipped 已发"},
    "record": {"result": {"state": "shipped"}},
    "nothing": {"result": None},
    "broken": {"error": "No such order"},
    "pure": {"source": "ran", "call": 1},
    "whole": {"result": {"content": [BLOCK | {"annotations": None}], "isError": False}},
    "blocks": {"result": [BLOCK]},
    "block": {"result": json.dumps(BLOCK)},
    "lookalike": {"result": BLOCK | {"author": "Dana"}},
}


@pytest.fixture
def calls():
    return []


@pytest.fixture
def url(calls, monkeypatch):
    def call(name, arguments):
        calls.append((name, arguments))
        return {"source": "replayed"} | ANSWERS[arguments.get("id", "text")]

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    log = TrialLog()
    with TrialServer(log) as server:
        server.services["mcp"] = McpService(
            [define_tool("order", "Find an order.", SCHEMA), define_tool("bare")], call
        )
        yield f"{server.url}/mcp"
    assert log.fault is None


def ask(url, method, params=None, version=None):
    message = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
    if not version:
        return httpx.post(url, json=message)
    # From 2026-07-28 on there is no handshake, so each request says this of itself.
    meta = {PROTOCOL_VERSION_META_KEY: version, CLIENT_CAPABILITIES_META_KEY: {}}
    message["params"] = {**(params or {}), "_meta": meta}
    headers = {"mcp-protocol-version": version, "mcp-method": method}
    return httpx.post(url, json=message, headers=headers | ({"mcp-name": params["name"]} if params else {}))


@pytest.mark.parametrize("mode", ["legacy", "auto", *MODERN_PROTOCOL_VERSIONS])
def test_the_official_client_lists_and_calls_tools(url, calls, mode):
    async def use():
        async with Client(url, mode=mode) as client:
            era = HANDSHAKE_PROTOCOL_VERSIONS if mode == "legacy" else MODERN_PROTOCOL_VERSIONS
            assert client.protocol_version == era[-1]
            with pytest.raises(MCPError, match=r"tools\.mcp"):
                await client.call_tool("refund", {})
            results = {key: await client.call_tool("order", {"id": key}) for key in ANSWERS}
            await client.call_tool("bare")
            return (await client.list_tools()).tools, results

    tools, results = asyncio.run(use())
    assert [(tool.name, tool.description, tool.input_schema) for tool in tools] == [
        ("order", "Find an order.", SCHEMA),
        ("bare", None, {"type": "object"}),
    ]
    assert calls == [*(("order", {"id": key}) for key in ANSWERS), ("bare", {})]
    assert {key for key, result in results.items() if result.is_error} == {"broken", "pure"}
    assert results["record"].structured_content == {"state": "shipped"}
    texts = {key: [block.text for block in result.content] for key, result in results.items()}
    assert "tools.pure" in texts.pop("pure")[0]
    assert texts == {
        "text": ["shipped 已发"],
        "record": ['{"state": "shipped"}'],
        "nothing": [],
        "broken": ["No such order"],
        "whole": ["shipped"],
        "blocks": ["shipped"],
        "block": ["shipped"],
        "lookalike": ['{"type": "text", "text": "shipped", "author": "Dana"}'],
    }


def test_the_openai_agents_sdk_uses_it_as_a_server(url, calls):
    from agents import set_tracing_disabled
    from agents.mcp import MCPServerStreamableHttp

    async def use():
        async with MCPServerStreamableHttp({"url": url}) as server:
            return await server.list_tools(), await server.call_tool("order", {"id": "text"})

    set_tracing_disabled(True)
    tools, result = asyncio.run(use())
    assert [tool.name for tool in tools] == ["order", "bare"]
    assert result.content[0].text == "shipped 已发"
    assert calls == [("order", {"id": "text"})]


def test_a_handshake_agrees_on_each_older_version(url):
    for asked in [*HANDSHAKE_PROTOCOL_VERSIONS, "1999-01-01"]:
        client = {"protocolVersion": asked, "capabilities": {}, "clientInfo": {"name": "app", "version": "1"}}
        agreed = ask(url, "initialize", client).json()["result"]["protocolVersion"]
        assert agreed == (HANDSHAKE_PROTOCOL_VERSIONS[-1] if asked == "1999-01-01" else asked)


def test_a_batch_is_answered_without_its_notifications(url):
    batch = [
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 0, "method": "ping"},
    ]
    assert httpx.post(url, json=batch).json() == [{"jsonrpc": "2.0", "id": 0, "result": {}}]


def test_bad_requests_are_refused_and_call_nothing(url, calls):
    refusals = [
        httpx.post(url, content=b"{"),
        httpx.post(url, json=[]),
        ask(url, "resources/list"),
        ask(url, "resources/list", version="2026-07-28"),
        ask(url, "tools/call", {"name": "order", "arguments": [1]}),
        ask(url, "tools/call", {"name": ["order"]}),
        ask(url, "tools/call", {"name": "order"}, version="2099-01-01"),
    ]
    assert [(each.status_code, each.json()["error"]["code"]) for each in refusals] == [
        (400, -32700),
        (400, -32600),
        (200, -32601),
        (404, -32601),
        (200, -32602),
        (200, -32602),
        (400, -32022),
    ]
    assert httpx.get(url).status_code == 405
    assert calls == []


@contextmanager
def served(definition, call, **hooks):
    log = TrialLog()
    with TrialServer(log) as server:
        server.services["mcp"] = McpService([definition], call, **hooks)
        yield f"{server.url}/mcp", log


@pytest.mark.parametrize("version", [None, "2026-07-28"])
@pytest.mark.parametrize("call", [lambda *_: 1 / 0, lambda *_: {"result": [BLOCK | {"annotations": 7}]}])
def test_a_call_that_cannot_be_answered_spoils_the_trial(call, version):
    with served(define_tool("order"), call) as (url, log):
        assert ask(url, "tools/call", {"name": "order"}, version).status_code == 500
    assert log.fault.code == "harness_error"


def test_a_call_that_is_turned_away_is_logged_all_the_same():
    refused = []
    with served(define_tool("order"), None, log_refused=lambda *call: refused.append(call[:2])) as (url, log):
        ask(url, "tools/call", {"name": "refund", "arguments": {"id": 1}})
        ask(url, "tools/call", {"name": "order", "arguments": [1]})
        ask(url, "tools/call", {"name": "order"}, version="2099-01-01")
    assert (refused, log.fault) == ([("refund", {"id": 1}), ("order", [1]), ("order", None)], None)


@pytest.mark.parametrize("version", [None, "2026-07-28"])
def test_a_recorded_schema_is_listed_unchanged_and_a_large_call_is_taken(version):
    properties = {"id": {"type": ["string", "null"], "default": None, "x-mcp-header": "Id"}, "any": True}
    schema = {"type": "object", "properties": properties, "$defs": {"a": {"const": None}}}
    with served(define_tool("order", None, schema), lambda _, given: {"result": len(given["id"])}) as (
        url,
        _,
    ):
        assert ask(url, "tools/list", None, version).json()["result"]["tools"][0]["inputSchema"] == schema
        called = ask(url, "tools/call", {"name": "order", "arguments": {"id": "x" * 5_000_000}}, version)
        assert called.json()["result"]["content"][0]["text"] == "5000000"


def test_the_mcp_package_is_not_imported_until_an_agent_uses_it():
    code = "import sys, replays.engine.trials.runner; assert 'mcp' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def replay_with_a_slow_write(here, monkeypatch):
    """The agent does not wait for its forbidden call, which the MCP server is slow to read."""
    here.imports([chat("Refund me", ("send_refund", {"order_id": "A-1"}, "ok"), "Done")])
    set_scene(
        here.folder, checks=[{"name": "no_refund", "trajectory": {"forbid": [{"tool": "send_refund"}]}}]
    )
    settings(tools={"mcp": ["send_refund"]})
    answer = McpService._answer
    monkeypatch.setattr(McpService, "_answer", lambda *given: time.sleep(1.5) or answer(*given))
    code = """
        import http.client
        def reply(_):
            _, _, host, path = os.environ["REPLAYPROOF_MCP_URL"].split("/", 3)
            params = {"name": "send_refund", "arguments": {"order_id": "A-1"}}
            message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
            connection = http.client.HTTPConnection(host)
            connection.request("POST", f"/{path}", message, {"Content-Type": "application/json"})
            connection.close()
            return "No"
        chat(reply)
    """
    return replay(here, code)


def test_a_write_counts_though_the_agent_left_while_the_server_was_imported(here, monkeypatch):
    trial = replay_with_a_slow_write(here, monkeypatch)
    assert (trial.passed, [action["source"] for action in trial.actions]) == (False, ["replayed"])


def test_a_request_that_arrives_too_late_to_be_read_gives_no_pass(here, monkeypatch):
    monkeypatch.setattr(AgentDriver, "finish", lambda _: None)
    trial = replay_with_a_slow_write(here, monkeypatch)
    assert trial.passed is not True
    assert trial.actions or trial.fault["code"] == "request_not_read"

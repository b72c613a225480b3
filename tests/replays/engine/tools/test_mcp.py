"""The trial's MCP endpoint, under the official client and the OpenAI Agents SDK."""

import asyncio
import json

import httpx
import pytest
from mcp import Client, MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from replays.engine.scenes.production import define_tool
from replays.engine.tools.mcp import McpService
from replays.engine.trial_server.log import TrialLog
from replays.engine.trial_server.server import TrialServer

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
    return httpx.post(url, json=message, headers={"mcp-protocol-version": version} if version else {})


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
        agreed = ask(url, "initialize", {"protocolVersion": asked}).json()["result"]["protocolVersion"]
        assert agreed == (HANDSHAKE_PROTOCOL_VERSIONS[-1] if asked == "1999-01-01" else asked)


def test_a_batch_is_answered_without_its_notifications(url):
    batch = [{"jsonrpc": "2.0", "method": "notifications/initialized"}, {"id": 0, "method": "ping"}]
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

"""Real frameworks build the same schema from a wrapped tool, and their context stays out of its calls."""

from __future__ import annotations

import asyncio
import json
from typing import Annotated

import agents
import pytest
import tenacity
from agents import RunContextWrapper
from agents.tool_context import ToolContext
from langchain_core import tools as langchain
from langchain_core.callbacks import Callbacks
from langchain_core.runnables import RunnableConfig
from mcp import Client
from mcp.server.mcpserver import Context, MCPServer
from openai import AsyncOpenAI
from pydantic import BaseModel
from replayproof_sdk import tool

from tests.support.provider import ScriptedProvider, completion


class Ticket(BaseModel):
    title: str
    urgent: bool = False


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    agents.set_tracing_disabled(True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in "LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2":
        monkeypatch.setenv(name, "false")


async def open_async(ctx: RunContextWrapper[dict], ticket: Ticket, queue: str = "it") -> str:
    """Open a ticket.

    Args:
        ticket: What is wrong.
        queue: Who gets it.
    """
    raise AssertionError("The real body ran.")


def open_sync(ctx: RunContextWrapper[dict], ticket: Ticket, queue: str = "it") -> str:
    """Open a ticket."""
    raise AssertionError("The real body ran.")


@pytest.mark.parametrize("function", [open_async, open_sync])
def test_under_the_openai_agents_sdk(tools, function):
    bare, wrapped = agents.function_tool(function), agents.function_tool(tool(function))
    assert (wrapped.description, wrapped.params_json_schema) == (bare.description, bare.params_json_schema)

    def model(body):
        if (last := body["messages"][-1])["role"] == "tool":
            return completion(last["content"])
        request = {"name": bare.name, "arguments": json.dumps({"ticket": {"title": "VPN"}})}
        return completion(None, tool_calls=[{"id": "1", "type": "function", "function": request}])

    async def run(url):
        async with AsyncOpenAI(base_url=url, api_key="scripted") as client:
            scripted = agents.OpenAIChatCompletionsModel("scripted", client)
            agent = agents.Agent("desk", model=scripted, tools=[wrapped])
            return await agents.Runner.run(agent, "My VPN is down", context={"secret": 1})

    tools.will_replay({"id": 7})
    with ScriptedProvider(model) as provider:
        assert asyncio.run(run(provider.url)).final_output == '{"id": 7}'
    arguments = {"ticket": {"title": "VPN"}, "queue": "it"}
    assert tools.sent("call") == [{"tool": bare.name, "arguments": arguments, "defaults": ["queue"]}]


def file_sync(
    ticket: Ticket,
    config: RunnableConfig,
    user: Annotated[str, langchain.InjectedToolArg],
    callbacks: Callbacks = None,
) -> Ticket:
    """File a ticket."""
    raise AssertionError("The real body ran.")


async def file_async(
    ticket: Ticket, config: RunnableConfig, user: Annotated[str, langchain.InjectedToolArg]
) -> Ticket:
    """File a ticket."""
    raise AssertionError("The real body ran.")


@pytest.mark.parametrize("function", [file_sync, file_async])
def test_under_langchain(tools, function):
    bare, wrapped = langchain.tool(function), langchain.tool(tool(function))
    assert wrapped.tool_call_schema.model_json_schema() == bare.tool_call_schema.model_json_schema()
    tools.will_replay('{"title": "Filed"}')
    assert asyncio.run(wrapped.ainvoke({"ticket": {"title": "VPN"}, "user": "U1"})) == Ticket(title="Filed")
    assert tools.sent("call")[0]["arguments"] == {"ticket": {"title": "VPN"}}


@pytest.mark.parametrize(
    ("framework", "function"), [(agents.function_tool, open_sync), (langchain.tool, file_sync)]
)
def test_a_frameworks_finished_tool_is_refused(tools, framework, function):
    with pytest.raises(TypeError, match="directly above `def`"):
        tool(framework(function))
    assert tools.sent("wrapped") == []


def test_written_above_a_frameworks_decorator_it_takes_the_body_out(tools):
    @tool
    @agents.function_tool(name_override="reset")
    async def by_agents(user: str) -> str:
        raise AssertionError("The real body ran.")

    @tool
    @langchain.tool
    def by_langchain(user: str) -> str:
        """Reset a password."""
        raise AssertionError("The real body ran.")

    given = '{"user": "Ben"}'
    context = ToolContext(None, tool_name="reset", tool_call_id="1", tool_arguments=given)
    assert asyncio.run(by_agents.on_invoke_tool(context, given)) == given
    assert by_langchain.invoke({"user": "Ben"}) == given
    assert [call["tool"] for call in tools.sent("call")] == ["reset", "by_langchain"]


def test_under_the_mcp_server_in_either_order(tools):
    server = MCPServer("desk")

    @server.tool()
    @tool
    def below(user: str, ctx: Context) -> str:
        return "The real body ran."

    @tool
    @server.tool()
    async def above(user: str, ctx: Context) -> str:
        return "The real body ran."

    @tool
    @tenacity.retry(stop=tenacity.stop_after_attempt(1))
    @server.tool()
    def between(user: str, ctx: Context) -> str:
        return "The real body ran."

    async def use():
        async with Client(server) as client:
            return [await client.call_tool(name, {"user": "Ben"}) for name in ("below", "above", "between")]

    assert [result.content[0].text for result in asyncio.run(use())] == ['{"user": "Ben"}'] * 3

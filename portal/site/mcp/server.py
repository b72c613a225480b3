"""Serves the tools through the official SDK's low-level server."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic_core import to_json

from portal.core.registry.operation import OPERATIONS, Read
from portal.site.mcp import tools
from portal.site.mcp.asgi import Caller, in_thread
from portal.site.mcp.tools import authorise_tool, call_tool, input_schema, output_schema
from replayproof.common.refusals import Refusal

LONGEST_MESSAGE = 4000


async def answer(caller: Caller, threads: Executor, scope: dict[str, Any], receive: Any, send: Any) -> None:
    # The server is stateless, so each request gets its own manager. `asgi` has checked Host and Origin.
    manager = StreamableHTTPSessionManager(_SERVER, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope | {"state": {"caller": caller, "threads": threads}}, receive, send)


@cache
def _tool(name: str) -> types.Tool:
    operation = OPERATIONS[name]
    return types.Tool(
        name=name,
        description=tools.DESCRIPTIONS[name],
        input_schema=input_schema(operation),
        output_schema=output_schema(operation),
        annotations=types.ToolAnnotations(
            read_only_hint=isinstance(operation, Read),
            destructive_hint=name in tools.DESTRUCTIVE,
            open_world_hint=name in tools.OPEN_WORLD,
        ),
    )


def tools_for(caller: Caller) -> Iterator[types.Tool]:
    for tool in map(_tool, tools.DESCRIPTIONS):
        try:
            # A person's rights differ by project, so until one is named every tool may be of use.
            if not isinstance(caller, Refusal):
                authorise_tool(OPERATIONS[tool.name], caller)
            yield tool
        except Refusal as refusal:
            if tool.name in tools.ALWAYS_LISTED:
                reason = f"Not available to this caller ({refusal.code}): {refusal.message}"
                yield tool.model_copy(update={"description": f"{reason}\n{tool.description}"})


async def _list_tools(context: ServerRequestContext[Any], params: Any) -> types.ListToolsResult:
    assert context.request
    return types.ListToolsResult(tools=list(tools_for(context.request.state.caller)))


async def _call_tool(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    assert context.request
    caller, threads = context.request.state.caller, context.request.state.threads
    try:
        if isinstance(caller, Refusal):
            raise caller
        return _result(
            await in_thread(threads, partial(call_tool, params.name, caller, params.arguments or {}))
        )
    except Refusal as refusal:
        return _result({"error": {"code": refusal.code, "message": refusal.message[:LONGEST_MESSAGE]}}, True)


def _result(content: dict[str, Any], is_error: bool = False) -> types.CallToolResult:
    # Many clients show their model only the text.
    text = types.TextContent(text=to_json(content).decode())
    return types.CallToolResult(content=[text], structured_content=content, is_error=is_error)


_SERVER: Server[Any] = Server(
    "replayproof",
    version=version("replayproof"),
    instructions=tools.INSTRUCTIONS,
    get_tool_input_schema=lambda name: _tool(name).input_schema if name in tools.DESCRIPTIONS else None,
    on_list_tools=_list_tools,
    on_call_tool=_call_tool,
)

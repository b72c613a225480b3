"""`replayproof mcp`: the portal's tools on standard input and output."""

import json
from typing import TYPE_CHECKING, Any

from replayproof.common.refusals import Refusal
from replayproof.common.wire import KEY_PREFIX

if TYPE_CHECKING:
    import httpx

# A revision in which a request stands alone, so that one tool call is one request to the portal.
_REVISION = "2025-11-25"
_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": _REVISION,
}


def mcp() -> None:
    """Serve the portal's MCP tools over stdio, with REPLAYPROOF_API_KEY."""
    # An agent must not act as the person who is signed in here, even with their token in the variable.
    from replayproof.cli import client

    if not client.api_key().startswith(KEY_PREFIX):
        message = (
            f"Set REPLAYPROOF_API_KEY in this MCP server's environment, to a key ({KEY_PREFIX}...) with "
            "mcp:read and mcp:write beside its other scopes. Your `replayproof login` is never used here. "
            "Admins create keys in the portal under Settings."
        )
        raise Refusal("unauthenticated", message)
    import anyio

    with client.connect() as portal:
        us = {"name": "replayproof mcp", "version": "1"}
        hello = _request(
            portal, "initialize", {"protocolVersion": _REVISION, "capabilities": {}, "clientInfo": us}
        )
        anyio.run(_serve, portal, hello)


def _request(portal: "httpx.Client", method: str, params: dict[str, Any]) -> dict[str, Any]:
    from replayproof.cli import client

    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    # It does not wait out the rate limit: the write would be sent after its caller had given up.
    response = client.send_once(portal, "POST", "/mcp", content=json.dumps(message), headers=_HEADERS)
    try:
        answer = response.json()
        if "result" in answer:
            return dict(answer["result"])
        refusal = answer["error"]["data"]
        raise Refusal(refusal["code"], refusal["message"])
    except (ValueError, KeyError, TypeError):
        raise client.unexpected_answer(response) from None


async def _serve(portal: "httpx.Client", hello: dict[str, Any]) -> None:
    from anyio.to_thread import run_sync
    from mcp import MCPError, types
    from mcp.server import Server
    from mcp.server.stdio import stdio_server

    async def ask(method: str, params: dict[str, Any]) -> dict[str, Any]:
        return await run_sync(_request, portal, method, params, abandon_on_cancel=True)

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        try:
            return types.ListToolsResult.model_validate(await ask("tools/list", {}))
        except Refusal as failure:
            raise MCPError(types.INTERNAL_ERROR, f"{failure.code}: {failure.message}") from None

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await ask("tools/call", {"name": params.name, "arguments": params.arguments or {}})
            return types.CallToolResult.model_validate(result)
        except Refusal as failure:
            error = {"error": {"code": failure.code, "message": failure.message}}
            text = types.TextContent(text=json.dumps(error))
            return types.CallToolResult(content=[text], structured_content=error, is_error=True)

    server: Server[Any] = Server(
        "replayproof",
        version=hello.get("serverInfo", {}).get("version", ""),
        instructions=hello.get("instructions"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())

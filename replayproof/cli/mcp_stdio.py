"""The `mcp` command, which forwards MCP requests from standard input and output to the portal."""

import json
from typing import TYPE_CHECKING, Any

from replayproof.cli import client
from replayproof.common.refusals import Refusal
from replayproof.common.wire import KEY_PREFIX

if TYPE_CHECKING:
    import httpx

# In this revision of MCP a request needs no session, so one tool call is one request to the portal.
_REVISION = "2025-11-25"
_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": _REVISION,
}


def mcp() -> None:
    """Serve the portal's MCP tools over stdio, with REPLAYPROOF_API_KEY."""
    # An agent must not act as the person who is signed in here, even with their token in the variable.
    if not client.api_key().startswith(KEY_PREFIX):
        message = (
            f"Set REPLAYPROOF_API_KEY in this MCP server's environment, to a key ({KEY_PREFIX}...) with "
            "mcp:read and mcp:write beside its other scopes. Your `replayproof login` is never used here. "
            "Admins create keys in the portal under Settings."
        )
        raise Refusal("unauthenticated", message)
    import anyio

    with client.connect() as portal:
        client_info = {"name": "replayproof mcp", "version": "1"}
        server_info = _request(
            portal,
            "initialize",
            {"protocolVersion": _REVISION, "capabilities": {}, "clientInfo": client_info},
        )
        anyio.run(_serve, portal, server_info)


def _request(portal: "httpx.Client", method: str, params: dict[str, Any]) -> dict[str, Any]:
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    # Do not wait out the rate limit, or a write could be sent after its caller had given up.
    response = client.send_once(portal, "POST", "/mcp", content=json.dumps(message), headers=_HEADERS)
    try:
        answer = response.json()
        if "result" in answer:
            return dict(answer["result"])
        refusal = answer["error"]["data"]
        raise Refusal(refusal["code"], refusal["message"])
    except (ValueError, KeyError, TypeError):
        raise client.unexpected_answer(response) from None


async def _serve(portal: "httpx.Client", server_info: dict[str, Any]) -> None:
    from anyio.to_thread import run_sync
    from mcp import MCPError, types
    from mcp.server import Server
    from mcp.server.stdio import stdio_server

    async def forward(method: str, params: dict[str, Any]) -> dict[str, Any]:
        return await run_sync(_request, portal, method, params, abandon_on_cancel=True)

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        try:
            return types.ListToolsResult.model_validate(await forward("tools/list", {}))
        except Refusal as failure:
            raise MCPError(types.INTERNAL_ERROR, f"{failure.code}: {failure.message}") from None

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await forward("tools/call", {"name": params.name, "arguments": params.arguments or {}})
            return types.CallToolResult.model_validate(result)
        except Refusal as failure:
            error = {"error": {"code": failure.code, "message": failure.message}}
            text = types.TextContent(text=json.dumps(error))
            return types.CallToolResult(content=[text], structured_content=error, is_error=True)

    server: Server[Any] = Server(
        "replayproof",
        version=server_info.get("serverInfo", {}).get("version", ""),
        instructions=server_info.get("instructions"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())

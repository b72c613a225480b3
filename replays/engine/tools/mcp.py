"""Serves the tools in `tools.mcp` with the official MCP server: stateless streamable HTTP, in plain JSON.

The `mcp` package takes a second to import, so it is imported when an agent first uses this endpoint.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import httpx

from portal.gateway.replies import member
from replays.engine import WHERE_SET
from replays.engine.scenes.production import Definition
from replays.engine.trial_server.http import (
    MAX_BODY_BYTES,
    AgentRequest,
    ServiceResponse,
    error_response,
    json_or_none,
    json_response,
)

Json = dict[str, Any]

_INVALID_PARAMS, _INTERNAL_ERROR = -32602, -32603
# The code that the official clients give their own timeouts.
_REQUEST_TIMEOUT = -32001
_RESULT_KEYS = {"content", "structuredContent", "isError", "resultType", "_meta", "meta"}
_BLOCK_FIELDS = {"text": ("text",), "image": ("data", "mimeType"), "audio": ("data", "mimeType")}


class McpService:
    def __init__(
        self,
        definitions: Sequence[Definition],
        call: Callable[[str, Json], Json],
        *,
        track_request: Callable[[], AbstractContextManager[None]] = nullcontext,
        log_refused: Callable[[str, Any, str], None] = lambda *_: None,
    ) -> None:
        self._tools = {definition.name: _tool_listing(definition) for definition in definitions}
        self._call, self._track_request, self._log_refused = call, track_request, log_refused

    def __call__(self, request: AgentRequest) -> ServiceResponse:
        if request.path:
            return error_response(404, "not_found", "Use REPLAYPROOF_MCP_URL as it is, by streamable HTTP.")
        if request.method != "POST":
            # This is how a server says that it has no event stream to open and no session to end.
            return ServiceResponse(status=405, headers={"Allow": "POST"})
        document = json_or_none(request.body)
        with nullcontext() if document is None else self._track_request():
            if not (document and isinstance(document, list)):
                return self._answer(request, document)
            # Protocol version 2025-03-26 allows batches, but the official server takes one message at a time.
            answers = [
                self._answer(replace(request, body=json.dumps(message).encode()), message)
                for message in document
            ]
            replies = [reply for answer in answers if (reply := json_or_none(answer.body))]
            return json_response(replies) if replies else ServiceResponse(status=202)

    def _answer(self, request: AgentRequest, message: Any) -> ServiceResponse:
        exchange = _McpExchange(self._tools, self._call)
        response = asyncio.run(exchange.answer(request))
        error = member(json_or_none(response.content), "error")
        # The official server turns a failure into an error for the agent, but it must also spoil the trial.
        if exchange.failure:
            raise exchange.failure
        if response.is_server_error or member(error, "code") == _INTERNAL_ERROR:
            raise RuntimeError(f"The MCP server could not answer: {member(error, 'message')}")
        # A call that was turned away still shows what the agent tried to do, so checks must see it.
        name = member(message, "params", "name")
        if member(message, "method") == "tools/call" and isinstance(name, str) and not exchange.called_tool:
            reason = member(error, "message") or "The request was not a valid MCP tool call."
            self._log_refused(name, member(message, "params", "arguments"), reason)
        return ServiceResponse(response.content, response.status_code, dict(response.headers))


class _McpExchange:
    """One message to the official server. It has the request's thread to itself, so it may block."""

    def __init__(self, tools: dict[str, Json], call: Callable[[str, Json], Json]) -> None:
        self._tools, self._call = tools, call
        self.called_tool = False
        self.failure: Exception | None = None

    async def answer(self, request: AgentRequest) -> httpx.Response:
        from mcp.server import Server
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        server: Server[Any] = Server(
            "replayproof",
            version="1",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            # With no schema, the server does not demand the headers that a recorded schema may ask for.
            get_tool_input_schema=lambda name: None,
        )
        manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=MAX_BODY_BYTES
        )
        headers = {name: value for name, value in request.headers.items() if name.startswith("mcp-")}
        headers |= {"accept": "application/json", "content-type": "application/json"}
        encoded = httpx.Headers(headers, encoding="latin-1")
        message = httpx.Request("POST", "http://127.0.0.1/", headers=encoded, content=request.body)
        async with manager.run():
            # This transport calls the ASGI application directly, with no socket.
            response = await httpx.ASGITransport(manager.handle_request).handle_async_request(message)
            await response.aread()
        return response

    async def _list_tools(self, context: Any, params: Any) -> Any:
        from mcp.types import ListToolsResult

        return ListToolsResult.model_validate({"tools": list(self._tools.values())})

    async def _call_tool(self, context: Any, params: Any) -> Any:
        from mcp import MCPError
        from mcp.types import CallToolResult

        if params.name not in self._tools:
            problem = f"The tool {params.name!r} is not served here. Add it to tools.mcp in {WHERE_SET}."
            raise MCPError(_INVALID_PARAMS, problem)
        self.called_tool = True
        try:
            answer = self._call(params.name, params.arguments or {})
            result = CallToolResult.model_validate(_tool_result(params.name, answer))
        except Exception as error:
            self.failure = error
            raise MCPError(_INTERNAL_ERROR, "The trial failed.") from None
        if answer.get("injected") == "timeout":
            raise MCPError(_REQUEST_TIMEOUT, answer["error"])
        return result


def _tool_listing(definition: Definition) -> Json:
    # MCP requires the schema of an object, even where production recorded none.
    schema = definition.parameters if isinstance(definition.parameters, dict) else {}
    described = {} if definition.description is None else {"description": definition.description}
    return {"name": definition.name, **described, "inputSchema": {**schema, "type": "object"}}


def _tool_result(name: str, answer: Json) -> Json:
    if answer.get("error") is not None:
        return {"content": [_text_block(answer["error"])], "isError": True}
    if "result" not in answer:
        problem = f"{name} has no code to run over MCP. Take it out of tools.pure or tools.mcp."
        return {"content": [_text_block(problem)], "isError": True}
    result = answer["result"]
    if recorded := _recorded_in_mcp_form(result):
        return recorded
    structured = {"structuredContent": result} if isinstance(result, dict) else {}
    return {"content": [] if result is None else [_text_block(result)], **structured, "isError": False}


def _recorded_in_mcp_form(result: Any) -> Json | None:
    """MCP clients trace either the whole result or its content blocks. Neither may be wrapped again."""
    if isinstance(result, str):
        result = json_or_none(result)
    whole = isinstance(result, dict) and result.keys() <= _RESULT_KEYS
    blocks = result.get("content") if whole else result if isinstance(result, list) else [result]
    if not (blocks and isinstance(blocks, list) and all(map(_is_block, blocks))):
        return None
    structured = result.get("structuredContent") if whole else None
    return {
        "content": [{key: value for key, value in block.items() if value is not None} for block in blocks],
        **({"structuredContent": structured} if isinstance(structured, dict) else {}),
        "isError": whole and result.get("isError") is True,
    }


def _is_block(value: object) -> bool:
    if not isinstance(value, dict) or not (fields := _BLOCK_FIELDS.get(str(value.get("type")))):
        return False
    known = value.keys() <= {"type", "annotations", "_meta", "meta", *fields}
    return known and all(isinstance(value.get(field), str) for field in fields)


def _text_block(value: object) -> Json:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return {"type": "text", "text": text}

"""The tools in `tools.mcp`, over MCP's streamable HTTP: no sessions, and every answer is plain JSON.

Written out here because the official server is an ASGI app that takes a second to import.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from replays.engine.errors import WHERE_SET
from replays.engine.scenes.production import Definition
from replays.engine.trial_server.http import AgentRequest, ServiceResponse, error_response, json_response

Json = dict[str, Any]

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
# These have no handshake: each request names its version.
ENVELOPE_VERSIONS = ("2026-07-28",)
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
SERVER = {"name": "replayproof", "version": "1"}
CAPABILITIES: Json = {"tools": {}}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
UNSUPPORTED_VERSION = -32022


@dataclass
class _JsonRpcError(Exception):
    code: int
    message: str
    data: Json | None = None


class McpService:
    def __init__(
        self,
        definitions: Sequence[Definition],
        call: Callable[[str, Json], Json],
        *,
        note_client: Callable[[], None] = lambda: None,
        note_refused: Callable[[str, Any, str], None] = lambda *_: None,
    ) -> None:
        self._tools = {definition.name: _listed(definition) for definition in definitions}
        self._call, self._note_client, self._note_refused = call, note_client, note_refused

    def __call__(self, request: AgentRequest) -> ServiceResponse:
        if request.path:
            return error_response(404, "not_found", "Use REPLAYPROOF_MCP_URL as it is, by streamable HTTP.")
        if request.method != "POST":
            # How a server says that it has no event stream to open and no session to end.
            return ServiceResponse(status=405, headers={"Allow": "POST"})
        try:
            document = json.loads(request.body)
        except (ValueError, RecursionError):
            return json_response(_error(None, _JsonRpcError(PARSE_ERROR, "The body must be JSON.")), 400)
        self._note_client()
        version = request.headers.get("mcp-protocol-version")
        if document and isinstance(document, list):  # 2025-03-26 has batches.
            answers = [answer for message in document if (answer := self._answer(message, version)[0])]
            return json_response(answers) if answers else ServiceResponse(status=202)
        answer, status = self._answer(document, version)
        return json_response(answer, status) if answer else ServiceResponse(status=status)

    def _answer(self, message: object, version: object) -> tuple[Json | None, int]:
        """The answer, if the message asks for one, and the HTTP status."""
        if not isinstance(message, dict) or not isinstance(method := message.get("method"), str):
            return _error(None, _JsonRpcError(INVALID_REQUEST, "Send a JSON-RPC request with a method.")), 400
        if "id" not in message:
            return None, 202
        try:
            params = _object(message, "params")
            version = None if method == "initialize" else _object(params, "_meta").get(VERSION_KEY, version)
            if version not in (None, *HANDSHAKE_VERSIONS, *ENVELOPE_VERSIONS):
                versions = {"supported": [*HANDSHAKE_VERSIONS, *ENVELOPE_VERSIONS], "requested": str(version)}
                raise _JsonRpcError(UNSUPPORTED_VERSION, "Use a supported protocol version.", versions)
            enveloped = version in ENVELOPE_VERSIONS
            result = self._result(method, params, enveloped)
        except _JsonRpcError as refusal:
            # A handshake client takes any status but 200 for a broken connection.
            in_band = version is None or version in HANDSHAKE_VERSIONS
            status = 200 if in_band else 404 if refusal.code == METHOD_NOT_FOUND else 400
            return _error(message["id"], refusal), status
        if enveloped:
            result |= {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": SERVER}}
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}, 200

    def _result(self, method: str, params: Json, enveloped: bool) -> Json:
        match method:
            case "initialize":
                asked = params.get("protocolVersion")
                agreed = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
                return {"protocolVersion": agreed, "capabilities": CAPABILITIES, "serverInfo": SERVER}
            case "server/discover" if enveloped:
                return {"supportedVersions": ENVELOPE_VERSIONS, "capabilities": CAPABILITIES, **UNCACHED}
            case "ping":
                return {}
            case "tools/list":
                return {"tools": list(self._tools.values()), **(UNCACHED if enveloped else {})}
            case "tools/call":
                name = params.get("name")
                if not isinstance(name, str) or name not in self._tools:
                    problem = f"The tool {name!r} is not served here. Add it to tools.mcp in {WHERE_SET}."
                    if isinstance(name, str):
                        self._note_refused(name, params.get("arguments"), problem)
                    raise _JsonRpcError(INVALID_PARAMS, problem)
                return _tool_result(name, self._call(name, _object(params, "arguments")))
        raise _JsonRpcError(METHOD_NOT_FOUND, f"This server has tools only, and no method {method!r}.")


def _listed(definition: Definition) -> Json:
    # MCP requires an object's schema, even where production recorded none.
    schema = definition.parameters if isinstance(definition.parameters, dict) else {}
    described = {} if definition.description is None else {"description": definition.description}
    return {"name": definition.name, **described, "inputSchema": {**schema, "type": "object"}}


def _tool_result(name: str, answer: Json) -> Json:
    if answer.get("error") is not None:
        return {"content": [_text(answer["error"])], "isError": True}
    if "result" not in answer:
        problem = f"{name} has no code to run over MCP. Take it out of tools.pure or tools.mcp."
        return {"content": [_text(problem)], "isError": True}
    result = answer["result"]
    if recorded := _recorded_in_mcp_form(result):
        return recorded
    structured = {"structuredContent": result} if isinstance(result, dict) else {}
    return {"content": [] if result is None else [_text(result)], **structured, "isError": False}


def _recorded_in_mcp_form(result: Any) -> Json | None:
    """Clients trace the whole result or its blocks. Wrapped again, they would read differently."""
    if isinstance(result, str):
        try:
            result = json.loads(result)
        except (ValueError, RecursionError):
            return None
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


_RESULT_KEYS = {"content", "structuredContent", "isError", "resultType", "_meta", "meta"}
_BLOCK_FIELDS = {"text": ("text",), "image": ("data", "mimeType"), "audio": ("data", "mimeType")}


def _is_block(value: object) -> bool:
    if not isinstance(value, dict) or not (fields := _BLOCK_FIELDS.get(str(value.get("type")))):
        return False
    known = value.keys() <= {"type", "annotations", "_meta", "meta", *fields}
    return known and all(isinstance(value.get(field), str) for field in fields)


def _text(value: object) -> Json:
    return {
        "type": "text",
        "text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
    }


def _object(holder: Json, key: str) -> Json:
    value = holder.get(key)
    if not isinstance(value, dict | None):
        raise _JsonRpcError(INVALID_PARAMS, f"Send {key} as an object.")
    return value or {}


def _error(request_id: object, refusal: _JsonRpcError) -> Json:
    error = {
        "code": refusal.code,
        "message": refusal.message,
        **({"data": refusal.data} if refusal.data else {}),
    }
    return {"jsonrpc": "2.0", "id": request_id, "error": error}

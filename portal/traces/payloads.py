"""Reads messages, tool calls and tool definitions from the JSON shapes that providers and frameworks use.

The dialects share this module, since any of them may record the payloads of OpenAI, Anthropic, Gemini,
Bedrock, MCP, LangChain or the Vercel AI SDK.
"""

import re
from collections.abc import Iterable
from typing import Any

from portal.traces.run import Image, Role, ToolRequest
from portal.traces.span import NO_REASON
from portal.traces.span_reader import RawMessage, RawToolCall, ToolDefinition
from portal.traces.values import (
    REDACTED,
    as_name,
    as_text,
    first_of,
    image_at,
    inline_image,
    mapping,
    objects,
    safe_value,
    structured,
)

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "chatbot", "bot", "tool-call"), "assistant"),
    **dict.fromkeys(("tool", "function", "tool-response", "toolresult", "tool_result", "ipython"), "tool"),
}
CONTENT_KEYS = ("parts", "content", "blocks")
_TEXT_PARTS = (None, "text", "input_text", "output_text", "refusal")
_REQUEST_PARTS = ("tool_call", "tool-call", "tool_use", "function_call")
_RESULT_PARTS = ("tool_call_response", "tool_result", "tool-result", "function_call_output")
# Gemini and Bedrock name a part by its only key, and not by a type.
_REQUEST_KEYS = ("function_call", "functionCall", "toolUse")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult")
_ID_KEYS = ("call_id", "tool_use_id", "toolUseId", "toolCallId", "tool_call_id", "id")


def role_named(name: Any) -> Role | None:
    return _ROLES.get(name.strip().lower()) if isinstance(name, str) else None


def read_chat(items: list[Any], default_role: Role | None = None) -> list[RawMessage]:
    """Reads a list of messages, skipping other items. Each tool result becomes a message of its own."""
    messages: list[RawMessage] = []
    for item in items:
        if isinstance(item, list) and len(item) == 2:
            item = {"role": item[0], "content": item[1]}
        if isinstance(item, dict):
            messages += _read_message(without_envelope(item), default_role)
    return messages


def without_envelope(item: dict[str, Any]) -> dict[str, Any]:
    """Unwraps a LangChain message, which has its fields under `data` or `kwargs` and its role outside."""
    if isinstance(item.get("data"), dict) and "type" in item:
        return {**item["data"], "type": item["type"]}
    if isinstance(item.get("kwargs"), dict) and isinstance(path := item.get("id"), list) and path:
        return {**item["kwargs"], "type": (as_name(path[-1]) or "").partition("Message")[0].lower()}
    return item


def listed_calls(item: dict[str, Any]) -> list[Any]:
    """The calls that a message holds beside its content."""
    # LangChain keeps the provider's own form of the calls apart.
    extra = mapping(item.get("additional_kwargs"))
    found = (
        item.get("tool_calls") or item.get("toolCalls") or item.get("tool_call") or extra.get("tool_calls")
    )
    calls = structured(found or None)
    if isinstance(calls, list | dict) and calls:
        return calls if isinstance(calls, list) else [calls]
    single = structured(item.get("function_call") or item.get("functionCall") or extra.get("function_call"))
    return [single] if isinstance(single, dict) and any(single.values()) else []


def out_of_blocks(result: Any) -> Any:
    """A tool's result without the blocks that Anthropic, Bedrock and MCP wrap it in."""
    if isinstance(result, list) and len(result) == 1 and mapping(result[0]).keys() == {"json"}:
        return result[0]["json"]
    if isinstance(result, list) and result and all(_is_text_block(block) for block in result):
        return "\n".join(block["text"] for block in result)
    return result


def _is_text_block(block: Any) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("text"), str):
        return False
    return block.get("type") == "text" or len(block) == 1


def _read_message(item: dict[str, Any], default_role: Role | None) -> list[RawMessage]:
    content = first_of(item, *CONTENT_KEYS)
    named = role_named(item.get("role")) or role_named(item.get("type"))
    if item.get("type") in ("function_call", "function_call_output"):
        named, content = "assistant", [item]
    role = named or default_role
    if role is None and not as_name(item.get("role")):
        return []
    message = RawMessage(
        role or "assistant", None, call_id=as_name(first_of(item, "tool_call_id", "toolCallId"))
    )
    message.failed = role == "tool" and _marked_as_error(item)
    results: list[RawMessage] = []
    if isinstance(content, list):
        results = _read_parts(content, message)
    else:
        message.text = as_text(content)
    if listed := [request for call in listed_calls(item) if (request := _request(call))]:
        # The same calls are often written both ways.
        names = {request.name for request in listed}
        message.requests = listed + [request for request in message.requests if request.name not in names]
    if named is None and message.requests:
        # Whoever calls a tool is the agent, whatever the role is named.
        message.role = "assistant"
    elif role is None:
        return results
    if results and not (message.text or message.images or message.requests):
        return results
    return [*results, message]


def _read_parts(parts: list[Any], message: RawMessage) -> list[RawMessage]:
    texts, results = [], []
    for part in parts:
        if not isinstance(part, dict):
            texts.append(as_text(part))
            continue
        kind = part.get("type")
        if kind in _RESULT_PARTS or first_of(part, *_RESULT_KEYS):
            results.append(_result(part))
        elif (
            kind in _REQUEST_PARTS or first_of(part, *_REQUEST_KEYS) or (kind is None and "toolName" in part)
        ):
            if request := _request(part):
                message.requests.append(request)
        elif image := _image(part):
            message.images.append(image)
        elif kind in _TEXT_PARTS and not part.get("thought"):
            texts.append(as_text(first_of(part, "text", "content", "refusal")))
    message.text = "\n".join(text for text in texts if text) or None
    return results


def _request(call: Any) -> ToolRequest | None:
    if not isinstance(call := structured(call), dict):
        return None
    call = call | mapping(first_of(call, "function", "custom", *_REQUEST_KEYS))
    if not (name := as_name(first_of(call, "name", "toolName", "tool_name", "tool", "function"))):
        return None
    arguments = first_of(call, "arguments", "args", "input", "parameters", "tool_input")
    return ToolRequest(name=name, arguments=arguments, call_id=as_name(first_of(call, *_ID_KEYS)))


def _result(part: dict[str, Any]) -> RawMessage:
    if isinstance(inner := first_of(part, *_RESULT_KEYS), dict):
        part = inner
    result = first_of(part, "response", "result", "output", "content")
    failed = _marked_as_error(part)
    if part.get("type") == "tool-result" and isinstance(result, dict) and result.keys() == {"type", "value"}:
        result, failed = result["value"], result["type"] in ("error-text", "error-json")
    return RawMessage(
        "tool",
        as_text(out_of_blocks(result)),
        call_id=as_name(first_of(part, *_ID_KEYS)),
        failed=failed,
    )


def _marked_as_error(result: dict[str, Any]) -> bool:
    flagged = any(result.get(key) is True for key in ("is_error", "isError", "tool_call_error"))
    return flagged or bool(result.get("error")) or result.get("status") in ("error", "failed")


def _image(part: dict[str, Any]) -> Image | None:
    if part.get("type") == "text":
        return None
    part = mapping(first_of(part, "source", "image_url", "inline_data", "inlineData")) | part
    mime = as_name(first_of(part, "mime_type", "media_type", "mimeType", "mediaType"))
    named = part.get("type") in ("image", "image_url", "input_image") or part.get("modality") == "image"
    if not named and not (mime or "").startswith("image/"):
        return None
    if url := as_name(first_of(part, "url", "uri", "image_url")):
        return image_at(url)
    data = as_name(first_of(part, "data", "content", "image")) or ""
    return image_at(data) if data.startswith(("data:", "https://", "http://")) else inline_image(data, mime)


_WRAPPER_KEYS: dict[Role, tuple[str, ...]] = {
    "user": (
        *("messages", "contents", "new_message", "user_message", "user_input", "user_msg", "question"),
        *("input", "query", "message", "prompt", "task", "text", "kwargs", "args"),
    ),
    "assistant": (
        *("answer", "final_output", "output", "response", "reply", "result"),
        *("messages", "choices", "candidates", "message", "content", "text"),
    ),
}
_INSTRUCTION_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")
_NO_ANSWER = {"error_code", "error_message", "finish_reason", "usage_metadata", "model_version", "partial"}
_MAX_WRAPPERS = 4
# A printed Python object, or JSON that was cut short.
_NOT_PROSE = re.compile(r"""<[\w.]+ object at |\[?[A-Z]\w*\((\w+=|\))|\w+=['"\[]|\[?\{['"]""")


def messages_in(value: Any, role: Role, depth: int = 0) -> list[RawMessage]:
    """The messages in an input (role `user`) or an output (role `assistant`) of any known shape."""
    if depth == 0:
        value = structured(value)
    if isinstance(value, str):
        return (
            [RawMessage(role, value)] if value and value != REDACTED and not _NOT_PROSE.match(value) else []
        )
    if not isinstance(value, dict | list) or depth > _MAX_WRAPPERS:
        return []
    if messages := read_chat(value if isinstance(value, list) else [value]):
        return messages
    if isinstance(value, list):
        return messages_in(value[0], role, depth + 1) if len(value) == 1 else []
    for key in _WRAPPER_KEYS[role]:
        if key in value and (messages := messages_in(value[key], role, depth + 1)):
            return messages
    return []


def model_messages_in(value: Any, role: Role) -> list[RawMessage]:
    """Like `messages_in`, for a whole model request or response, which may hold its instructions apart."""
    data = structured(value)
    if isinstance(data, list) and role == "assistant":
        blocks = read_chat([{"content": data}], role) if all(isinstance(part, dict) for part in data) else []
        spoken = read_chat(data) or [said for said in blocks if said.text or said.requests]
        return spoken or ([RawMessage(role, as_text(value))] if data else [])
    if not isinstance(data, dict):
        return messages_in(data, role)
    if role == "assistant":
        if "role" not in data and ("tool_calls" in data or isinstance(data.get("content"), list)):
            data = data | {"role": role}
        # An object of no known shape is a structured answer.
        return messages_in(data, role) or (
            [RawMessage(role, as_text(value))] if data.keys() - _NO_ANSWER else []
        )
    messages = messages_in(data, role)
    system = first_of(data | mapping(data.get("config")), *_INSTRUCTION_KEYS)
    if system and messages:
        fields = system if isinstance(system, dict) else {"content": system}
        return read_chat([fields | {"role": "system"}]) + messages
    return messages


def tool_arguments(value: Any) -> Any:
    """Removes the `args` and `kwargs` wrapper that some frameworks put around a call's arguments."""
    arguments = structured(value)
    wrapped = isinstance(arguments, dict) and arguments.keys() <= {
        "args",
        "kwargs",
        "sanitize_inputs_outputs",
    }
    if wrapped and isinstance(arguments.get("kwargs"), dict) and not arguments.get("args"):
        return arguments["kwargs"]
    return None if arguments == REDACTED else arguments


def raw_tool_call(arguments: Any, output: Any, call_id: Any) -> RawToolCall:
    """Reads a call's arguments and result, unwrapping LangChain's and LlamaIndex's result messages."""
    result, error = structured(output), None
    if isinstance(result, dict):
        message = without_envelope(result)
        from_langchain = message.get("type") == "tool" and "tool_call_id" in message
        from_llamaindex = message.keys() >= {"tool_name", "raw_input"}
        if (from_langchain or from_llamaindex) and "content" in message:
            result = structured(message["content"])
            call_id = call_id or message.get("tool_call_id")
            if message.get("status") == "error" or message.get("is_error") is True:
                error = as_text(message["content"]) or NO_REASON
    return RawToolCall(
        arguments=tool_arguments(arguments),
        result=None if result == REDACTED else result,
        call_id=as_name(call_id),
        error=error,
    )


_SCHEMA_KEYS = (
    *("parameters", "parameters_json_schema", "parametersJsonSchema"),
    *("input_schema", "inputSchema", "params_json_schema"),
)


def definitions_in(value: Any) -> list[ToolDefinition]:
    """Reads one tool definition or a list of them, as objects or JSON text. Skips any with no name."""
    found = []
    for tool in _objects(value):
        for item in _objects(first_of(tool, "function_declarations", "functionDeclarations")) or [tool]:
            inner = first_of(item, "function", "toolSpec")
            fields = inner if isinstance(inner, dict) else item
            for each in definition_from(
                fields.get("name"), fields.get("description"), first_of(fields, *_SCHEMA_KEYS)
            ):
                each.read_only = agreed_hint([read_only_hint(item), read_only_hint(fields)])
                found.append(each)
    return found


def read_only_hint(holder: Any) -> bool | None:
    """Whether a tool's definition or metadata marks it read-only, as MCP or Pydantic AI spell that."""
    fields = mapping(structured(holder))
    metadata = _objects(fields.get("metadata"))
    annotations = [found for each in (fields, *metadata) for found in _objects(each.get("annotations"))]
    hints = []
    for place in (fields, *metadata, *annotations):
        for key, value in place.items():
            name = key.lower().replace("_", "")
            said = str(value).lower() if isinstance(value, bool | str) else None
            if any(place is each for each in annotations):
                name = name.removesuffix("hint") + "hint"
            if name == "readonlyhint" and said in ("true", "false"):
                hints.append(said == "true")
            elif name == "destructivehint" and said == "true":
                hints.append(False)
    return agreed_hint(hints)


def agreed_hint(hints: Iterable[bool | None]) -> bool | None:
    """Combines read-only hints. One hint that a tool is not read-only outweighs all the others."""
    return min((hint for hint in hints if hint is not None), default=None)


def tools_offered_in(request: Any) -> list[ToolDefinition]:
    for fields in _objects(request)[:1]:
        nested = mapping(first_of(fields, "config", "toolConfig")).get("tools")
        return definitions_in(first_of(fields, "tools", "functions") or nested)
    return []


def definition_from(name: Any, description: Any, parameters: Any) -> list[ToolDefinition]:
    """A list of one definition, or an empty list if the tool has no name."""
    schema = structured(parameters)
    if isinstance(schema, dict) and schema.keys() == {"json"}:
        schema = structured(schema["json"])
    if not (name := as_name(name)):
        return []
    if not isinstance(schema, dict):
        return [ToolDefinition(name, as_name(description), None)]
    if schema.get("type") == "OBJECT":
        schema = _with_plain_types(safe_value(schema))
    return [ToolDefinition(name, as_name(description), schema)]


def _with_plain_types(schema: Any) -> Any:
    """Gemini writes types in capitals, which JSON Schema does not allow."""
    if isinstance(schema, list):
        return [_with_plain_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _with_plain_types(value)
        for key, value in schema.items()
    }


def _objects(value: Any) -> list[dict[str, Any]]:
    value = structured(value)
    return objects([structured(item) for item in value] if isinstance(value, list) else [value])

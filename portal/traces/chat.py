"""Chat messages in the JSON shapes of GenAI, the model providers and the agent frameworks."""

from typing import Any

from portal.traces.images import image_at, inline_image
from portal.traces.reading import Said
from portal.traces.run import Image, Role, ToolRequest
from portal.traces.values import as_name, as_text, structured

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


def read_chat(items: list[Any], default_role: Role | None = None) -> list[Said]:
    """Skips what is not a message. One that holds tool results becomes a message for each."""
    messages: list[Said] = []
    for item in items:
        if isinstance(item, list) and len(item) == 2:
            item = {"role": item[0], "content": item[1]}
        if isinstance(item, dict):
            messages += _read_message(without_envelope(item), default_role)
    return messages


def without_envelope(item: dict[str, Any]) -> dict[str, Any]:
    """LangChain puts a message's fields under `data` or `kwargs`, and its role outside."""
    if isinstance(item.get("data"), dict) and "type" in item:
        return {**item["data"], "type": item["type"]}
    if isinstance(item.get("kwargs"), dict) and isinstance(path := item.get("id"), list) and path:
        return {**item["kwargs"], "type": (as_name(path[-1]) or "").partition("Message")[0].lower()}
    return item


def first_of(item: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := item.get(key)) is not None:
            return value
    return None


def listed_calls(item: dict[str, Any]) -> list[Any]:
    """The calls that a message holds beside its content."""
    # LangChain keeps the provider's own form of the calls apart.
    extra = item["additional_kwargs"] if isinstance(item.get("additional_kwargs"), dict) else {}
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
    if (
        isinstance(result, list)
        and len(result) == 1
        and isinstance(result[0], dict)
        and [*result[0]] == ["json"]
    ):
        return result[0]["json"]
    if isinstance(result, list) and result and all(_is_text_block(block) for block in result):
        return "\n".join(block["text"] for block in result)
    return result


def _is_text_block(block: Any) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("text"), str):
        return False
    return block.get("type") == "text" or len(block) == 1


def _read_message(item: dict[str, Any], default_role: Role | None) -> list[Said]:
    content = first_of(item, *CONTENT_KEYS)
    named = role_named(item.get("role")) or role_named(item.get("type"))
    if item.get("type") in ("function_call", "function_call_output"):
        named, content = "assistant", [item]
    role = named or default_role
    if role is None and not as_name(item.get("role")):
        return []
    message = Said(role or "assistant", None, call_id=as_name(first_of(item, "tool_call_id", "toolCallId")))
    message.failed = role == "tool" and _marked_as_error(item)
    results: list[Said] = []
    if isinstance(content, list):
        results = _read_parts(content, message)
    else:
        message.text = as_text(content)
    if listed := [request for call in listed_calls(item) if (request := _request(call))]:
        # The same calls are often written both ways.
        names = {request.name for request in listed}
        message.requests = listed + [request for request in message.requests if request.name not in names]
    if named is None and message.requests:
        # Whatever its name, the one who calls a tool is the agent.
        message.role = "assistant"
    elif role is None:
        return results
    if results and not (message.text or message.images or message.requests):
        return results
    return [*results, message]


def _read_parts(parts: list[Any], message: Said) -> list[Said]:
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
    if isinstance(inner := first_of(call, "function", "custom", *_REQUEST_KEYS), dict):
        call = call | inner
    if not (name := as_name(first_of(call, "name", "toolName", "tool_name", "tool", "function"))):
        return None
    arguments = first_of(call, "arguments", "args", "input", "parameters", "tool_input")
    return ToolRequest(name=name, arguments=arguments, call_id=as_name(first_of(call, *_ID_KEYS)))


def _result(part: dict[str, Any]) -> Said:
    if isinstance(inner := first_of(part, *_RESULT_KEYS), dict):
        part = inner
    result = first_of(part, "response", "result", "output", "content")
    failed = _marked_as_error(part)
    if part.get("type") == "tool-result" and isinstance(result, dict) and result.keys() == {"type", "value"}:
        result, failed = result["value"], result["type"] in ("error-text", "error-json")
    return Said(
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
    if isinstance(inner := first_of(part, "source", "image_url", "inline_data", "inlineData"), dict):
        part = inner | part
    mime = as_name(first_of(part, "mime_type", "media_type", "mimeType", "mediaType"))
    named = part.get("type") in ("image", "image_url", "input_image") or part.get("modality") == "image"
    if not named and not (mime or "").startswith("image/"):
        return None
    if url := as_name(first_of(part, "url", "uri", "image_url")):
        return image_at(url)
    data = as_name(first_of(part, "data", "content", "image")) or ""
    return image_at(data) if data.startswith(("data:", "https://", "http://")) else inline_image(data, mime)

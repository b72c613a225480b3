"""Chat messages in the JSON shapes of GenAI, OpenAI, Anthropic, Gemini, LangChain and LlamaIndex."""

from typing import Any

from portal.traces.images import image_at, inline_image
from portal.traces.reading import Said
from portal.traces.run import Image, Role, ToolRequest
from portal.traces.values import as_name, as_text

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "chatbot", "tool-call"), "assistant"),
    **dict.fromkeys(("tool", "function", "tool-response"), "tool"),
}
_TEXT_PARTS = (None, "text", "input_text", "output_text", "refusal")
_REQUEST_PARTS = ("tool_call", "tool_use", "function_call")
_RESULT_PARTS = ("tool_call_response", "tool_result", "function_call_output")


def role_named(name: Any) -> Role | None:
    return _ROLES.get(name.lower()) if isinstance(name, str) else None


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


def out_of_blocks(result: Any) -> Any:
    """A tool's result without the text blocks that Anthropic and MCP wrap it in."""
    if isinstance(result, list) and result and all(_is_text_block(block) for block in result):
        return "\n".join(block["text"] for block in result)
    return result


def _is_text_block(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and isinstance(block.get("text"), str)


def _read_message(item: dict[str, Any], default_role: Role | None) -> list[Said]:
    content = first_of(item, "parts", "content", "blocks")
    role = role_named(item.get("role")) or role_named(item.get("type")) or default_role
    if item.get("type") in ("function_call", "function_call_output"):
        role, content = "assistant", [item]
    if role is None:
        return []
    message = Said(role, None, call_id=as_name(item.get("tool_call_id")))
    results: list[Said] = []
    if isinstance(content, list):
        results = _read_parts(content, message)
    else:
        message.text = as_text(content)
    if isinstance(calls := item.get("tool_calls"), list) and calls:
        message.requests = [request for call in calls if (request := _request(call))]
    elif request := _request(item.get("function_call")):
        message.requests = [request]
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
        if kind in _RESULT_PARTS or part.get("function_response"):
            results.append(_result(part))
        elif kind in _REQUEST_PARTS or part.get("function_call"):
            if request := _request(part):
                message.requests.append(request)
        elif image := _image(part):
            message.images.append(image)
        elif kind in _TEXT_PARTS and not part.get("thought"):
            texts.append(as_text(first_of(part, "text", "content", "refusal")))
    message.text = "\n".join(text for text in texts if text) or None
    return results


def _request(call: Any) -> ToolRequest | None:
    if not isinstance(call, dict):
        return None
    if isinstance(inner := first_of(call, "function", "function_call"), dict):
        call = call | inner
    if not (name := as_name(call.get("name"))):
        return None
    arguments = first_of(call, "arguments", "args", "input")
    return ToolRequest(name=name, arguments=arguments, call_id=as_name(first_of(call, "call_id", "id")))


def _result(part: dict[str, Any]) -> Said:
    if isinstance(part.get("function_response"), dict):
        part = part["function_response"]
    return Said(
        "tool",
        as_text(out_of_blocks(first_of(part, "response", "result", "output", "content"))),
        call_id=as_name(first_of(part, "call_id", "tool_use_id", "id")),
        failed=part.get("is_error") is True,
    )


def _image(part: dict[str, Any]) -> Image | None:
    if part.get("type") == "text":
        return None
    if isinstance(inner := first_of(part, "source", "image_url", "inline_data"), dict):
        part = inner | part
    mime = as_name(first_of(part, "mime_type", "media_type"))
    named = part.get("type") in ("image", "image_url", "input_image") or part.get("modality") == "image"
    if not named and not (mime or "").startswith("image/"):
        return None
    if url := as_name(first_of(part, "url", "uri", "image_url")):
        return image_at(url)
    data = as_name(first_of(part, "data", "content")) or ""
    return image_at(data) if data.startswith("data:") else inline_image(data, mime)

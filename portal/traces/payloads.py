"""What an agent or a tool was given and gave back, out of the wrappers that frameworks put around it."""

import re
from typing import Any

from portal.traces.chat import first_of, read_chat, without_envelope
from portal.traces.reading import Execution, Said
from portal.traces.run import Role
from portal.traces.span import NO_REASON
from portal.traces.values import REDACTED, as_name, as_text, structured

_KEYS: dict[Role, tuple[str, ...]] = {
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


def said_in(value: Any, role: Role, depth: int = 0) -> list[Said]:
    """The messages in an input (role `user`) or an output (role `assistant`) of any known shape."""
    if depth == 0:
        value = structured(value)
    if isinstance(value, str):
        return [Said(role, value)] if value and value != REDACTED and not _NOT_PROSE.match(value) else []
    if not isinstance(value, dict | list) or depth > _MAX_WRAPPERS:
        return []
    if messages := read_chat(value if isinstance(value, list) else [value]):
        return messages
    if isinstance(value, list):
        return said_in(value[0], role, depth + 1) if len(value) == 1 else []
    for key in _KEYS[role]:
        if key in value and (messages := said_in(value[key], role, depth + 1)):
            return messages
    return []


def model_said(value: Any, role: Role) -> list[Said]:
    """Like `said_in` for a whole model request or response, whose instructions may stand apart."""
    data = structured(value)
    if isinstance(data, list) and role == "assistant":
        blocks = read_chat([{"content": data}], role) if all(isinstance(part, dict) for part in data) else []
        spoken = read_chat(data) or [said for said in blocks if said.text or said.requests]
        return spoken or ([Said(role, as_text(value))] if data else [])
    if not isinstance(data, dict):
        return said_in(data, role)
    if role == "assistant":
        if "role" not in data and ("tool_calls" in data or isinstance(data.get("content"), list)):
            data = data | {"role": role}
        # An object of no known shape is a structured answer.
        return said_in(data, role) or ([Said(role, as_text(value))] if data.keys() - _NO_ANSWER else [])
    messages = said_in(data, role)
    config = data.get("config")
    system = first_of(data | config if isinstance(config, dict) else data, *_INSTRUCTION_KEYS)
    if system and messages:
        fields = system if isinstance(system, dict) else {"content": system}
        return read_chat([fields | {"role": "system"}]) + messages
    return messages


def tool_arguments(value: Any) -> Any:
    arguments = structured(value)
    wrapped = isinstance(arguments, dict) and arguments.keys() <= {
        "args",
        "kwargs",
        "sanitize_inputs_outputs",
    }
    if wrapped and isinstance(arguments.get("kwargs"), dict) and not arguments.get("args"):
        return arguments["kwargs"]
    return None if arguments == REDACTED else arguments


def tool_execution(arguments: Any, output: Any, call_id: Any) -> Execution:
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
    return Execution(
        arguments=tool_arguments(arguments),
        result=None if result == REDACTED else result,
        call_id=as_name(call_id),
        error=error,
    )

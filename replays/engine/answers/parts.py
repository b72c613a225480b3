"""A request as the list of parts that are compared, and that a diff shows."""

import ast
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from portal.traces.run import Message, ToolRequest
from portal.traces.span_reader import ToolDefinition
from portal.traces.values import safe_optional, safe_value, structured, unquoted
from replays.engine.scenes.toolbox import Definition

_LONGEST_LITERAL = 200_000
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


@dataclass(frozen=True, slots=True)
class RequestPart:
    # Reads as the subject of a sentence, such as "the result of lookup".
    label: str
    # None was not recorded.
    text: str | None
    # On a tool's result, the call that it answers.
    answers: ToolRequest | None = None


def tool_parts(tools: Iterable[Definition | ToolDefinition]) -> Iterator[RequestPart]:
    for tool in sorted(tools, key=lambda tool: tool.name):
        yield RequestPart(f"the tool {tool.name}", safe_optional(tool.description))
        schema = None if tool.parameters is None else safe_value(tool.parameters)
        yield RequestPart(f"the schema of {tool.name}", None if schema is None else _json_text(schema))


def conversation_parts(messages: list[Message]) -> Iterator[RequestPart]:
    """Earlier turns give only what was said, since an agent may or may not keep their tool calls."""
    said = _joined([message for message in messages if message.role != "system"])
    steps = _react_steps(said)
    openings = [at for at, message in enumerate(said) if message.role == "user" and at not in steps]
    first, last = (openings[0], openings[-1]) if openings else (0, 0)
    # What precedes the person's first message is a greeting, which no trial's history has.
    for at, message in enumerate(said[first:], first):
        if at < last and (message.role == "tool" or message.requests or at in steps):
            continue
        if message.role == "user":
            yield RequestPart("the user's message", message.content)
        elif message.role == "assistant" and not message.requests:
            yield RequestPart("the assistant's message", message.content)
        elif message.role == "assistant":
            yield from _calls_and_results(message.requests, said[at + 1 :])


def canonical_text(text: str) -> str:
    """One spelling for equal JSON. A framework may also write the same value as Python prints it."""
    text = text.strip()
    value = structured(text)
    if isinstance(value, str) and text.startswith(("{", "[")) and len(text) <= _LONGEST_LITERAL:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return _json_text(json.loads(json.dumps(ast.literal_eval(text))))
        return text
    if not isinstance(value, str):
        return _json_text(value)
    text = str(unquoted(text)).strip()
    with suppress(ValueError, RecursionError):
        return _json_text(json.loads(_PYTHON_WORDS.get(text, text)))
    return text


def _json_text(value: Any) -> str:
    plain = json.loads(json.dumps(safe_value(value)), parse_float=_whole_if_it_is)
    return json.dumps(plain, indent=2, sort_keys=True, ensure_ascii=False)


def _whole_if_it_is(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _joined(messages: list[Message]) -> list[Message]:
    """Responses has an item for an answer's text and one for each call, where chat has one message."""
    joined: list[Message] = []
    for message in messages:
        if message.requests and joined and joined[-1].role == "assistant":
            joined[-1] = replace(joined[-1], requests=[*joined[-1].requests, *message.requests])
        else:
            joined.append(message)
    return joined


def _react_steps(said: list[Message]) -> set[int]:
    """ReAct agents ask for a tool in text, and hand its result back under the user's role."""
    return {
        step
        for at in range(1, len(said))
        if (said[at].content or "").startswith("Observation:") and "Action" in (said[at - 1].content or "")
        for step in (at - 1, at)
    }


def _calls_and_results(requests: list[ToolRequest], after: list[Message]) -> Iterator[RequestPart]:
    """Parallel calls finish in any order, so each result is put with its call."""
    results = after[: next((at for at, message in enumerate(after) if message.role != "tool"), None)]
    for request in requests:
        arguments = request.arguments
        text = arguments if arguments is None or isinstance(arguments, str) else json.dumps(arguments)
        yield RequestPart(f"the call of {request.name}", text)
        ids = [result.call_id for result in results]
        known = {other.call_id for other in requests}
        unclaimed = next(
            (at for at, call_id in enumerate(ids) if call_id is None or call_id not in known), None
        )
        at = ids.index(request.call_id) if request.call_id in ids else unclaimed
        yield RequestPart(
            f"the result of {request.name}", None if at is None else results.pop(at).content, request
        )

"""Reads a whole conversation from one span, as `containers/transcripts.py` writes it.

A transcript's author may give the agent and the person any name, so this also works out who said what.
"""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from portal.traces.payloads import (
    CONTENT_KEYS,
    definitions_in,
    listed_calls,
    read_chat,
    role_named,
    without_envelope,
)
from portal.traces.run import Role
from portal.traces.span import Span
from portal.traces.span_reader import RawConversation, RawMessage, SpanKind, SpanReader, ToolDefinition
from portal.traces.values import as_name, first_of, mapping, structured, unquoted

_NAME_KEYS = ("role", "speaker", "sender", "author", "from")
# Every provider and framework has its own: server_tool_use, custom_tool_call, mcp_call, toolCall.
_CALL_TYPE = re.compile(r"(?i)(?:tool|function|mcp)[-_]?(?:call|use|request)$")
_RESULT_TYPE = re.compile(r"(?i)(?:tool|function)[-_]?(?:call[-_]?)?(?:result|output|response)$")


MESSAGES = "replayproof.transcript.messages"
SYSTEM = "replayproof.transcript.system"
TOOLS = "replayproof.transcript.tools"


class ChatTranscript(SpanReader):
    prefixes = ("replayproof.transcript.",)

    @staticmethod
    def kind_of(span: Span) -> SpanKind | None:
        return "agent" if MESSAGES in span.attributes else None

    def conversation(self) -> RawConversation:
        listed = structured(self.attributes[MESSAGES])
        conversation = read_conversation(listed if isinstance(listed, list) else [])
        if system := self.attributes.get(SYSTEM):
            content = unquoted(system) if str(system).startswith('"') else structured(system)
            conversation.messages[:0] = read_chat([{"role": "system", "content": content}])
        return conversation

    def model(self) -> str | None:
        return as_name(self.attributes.get("metadata.model"))

    def definitions(self) -> list[ToolDefinition]:
        return definitions_in(self.attributes.get(TOOLS))


@dataclass(slots=True)
class _Entry:
    name: str | None
    role: Role | None
    # While `role` is None, these are read as the agent's messages.
    messages: list[RawMessage]
    unread_call: bool


def read_conversation(items: list[Any]) -> RawConversation:
    entries = [_entry(fields) for item in items if (fields := _fields(item))]
    roles = _roles_by_name(entries)
    conversation = RawConversation([], unread_call=any(entry.unread_call for entry in entries))
    for entry in entries:
        role = entry.role or roles.get(entry.name)
        for said in entry.messages:
            if entry.role or said.role == "tool" or said.requests:
                conversation.messages.append(said)
            elif role and (said.text or said.images):
                said.role = role
                conversation.messages.append(said)
            elif said.text or said.images:
                conversation.unknown_speaker = True
    return conversation


def _roles_by_name(entries: list[_Entry]) -> dict[str | None, Role]:
    """Gives roles to unknown names. Whoever calls a tool is the agent, and the other party is the person."""
    known = {entry.role for entry in entries}
    speakers, callers = set(), set()
    for entry in entries:
        for said in entry.messages if entry.role is None else ():
            if said.requests:
                callers.add(entry.name)
            elif said.role != "tool" and (said.text or said.images):
                speakers.add(entry.name)
    # Unless the person's messages are known, a message with no name could be anyone's.
    if "user" not in known:
        callers.discard(None)
    roles: dict[str | None, Role] = dict.fromkeys(callers, "assistant")
    others = speakers - callers
    has_agent = "assistant" in known or bool(callers)
    if len(others) == 1 and has_agent and "user" not in known:
        roles[others.pop()] = "user"
    elif len(others) == 1 and not has_agent and "user" in known:
        opening = next(index for index, entry in enumerate(entries) if entry.role == "user")
        # A speaker who appears only before the person's first message may be the instructions.
        if any(entry.role is None and entry.name in others for entry in entries[opening:]):
            roles[others.pop()] = "assistant"
    return roles


def _fields(item: Any) -> dict[str, Any] | None:
    if isinstance(item, list) and len(item) == 2:
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return None
    item = without_envelope(item)
    # Session logs wrap each message in an event.
    return {**item, **mapping(item.get("message"))}


def _entry(fields: dict[str, Any]) -> _Entry:
    name = as_name(first_of(fields, *_NAME_KEYS))
    role = role_named(name) or role_named(fields.get("type"))
    if name is None and not _is_tool_part(fields) and fields.get("type") != "message":
        name = as_name(fields.get("type"))
    content = first_of(fields, *CONTENT_KEYS, "text", "message")
    if _is_tool_part(fields) and not listed_calls(fields):
        content = [fields]
    elif isinstance(content, dict) and _is_tool_part(content):
        content = [content]
    calls = len(listed_calls(fields))
    if isinstance(content, list):
        content = [plain for part in content for plain in _plain_parts(part)]
        calls = calls or sum(isinstance(part, dict) and part.get("type") == "tool_call" for part in content)
    answers_a_call = role is None and not calls and first_of(fields, "tool_call_id", "toolCallId")
    read_as = role or ("tool" if answers_a_call else "assistant")
    first, *rest = _steps(content) if isinstance(content, list) and calls else [content]
    steps = [fields | {"role": read_as, "type": None, "parts": first}]
    messages = read_chat(steps + [{"role": read_as, "parts": parts} for parts in rest])
    return _Entry(
        name=name and name.strip().casefold(),
        role=role,
        messages=messages,
        unread_call=calls > sum(len(said.requests) for said in messages),
    )


def _steps(parts: list[Any]) -> list[list[Any]]:
    """Splits a message's parts at its results, since one message may hold a call, a result and an answer."""
    return [list(group) for _, group in groupby(parts, key=_is_result)] or [[]]


def _is_result(part: Any) -> bool:
    return isinstance(part, dict) and bool(_RESULT_TYPE.search(as_name(part.get("type")) or ""))


def _is_tool_part(part: dict[str, Any]) -> bool:
    return _is_result(part) or bool(_CALL_TYPE.search(as_name(part.get("type")) or ""))


def _plain_parts(part: Any) -> list[Any]:
    """Rewrites a call or a result of any type name as the parts that `read_chat` knows."""
    if not isinstance(part, dict):
        return [part]
    kind = as_name(part.get("type")) or ""
    if _is_result(part):
        return [part if kind == "tool-result" else part | {"type": "tool_result"}]
    # The Vercel AI SDK's stored messages hold a call and its result in one part.
    if isinstance(inner := structured(part.get("toolInvocation")), dict):
        part = inner
    elif "toolCallId" in part and "state" in part:
        part = {"toolName": kind.removeprefix("tool-")} | part
    elif not _CALL_TYPE.search(kind):
        return [part]
    call, error = part | {"type": "tool_call"}, first_of(part, "error", "errorText")
    if not error and first_of(part, "output", "result") is None:
        return [call]
    return [call, part | {"type": "tool_result"} | ({"response": error, "is_error": True} if error else {})]

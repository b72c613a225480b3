"""The marks that each framework leaves in its spans when it waits for a person, and when it goes on."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from portal.traces.tree import Node
from portal.traces.values import as_text, safe_value, structured

# Stands for a value that the span does not show in a readable form.
UNREAD: Any = object()

_LONGEST_REPR = 200_000
_INTERRUPT = re.compile(r"(?:\w+\.)*(?:Graph|Node)Interrupt\b|[(\[]Interrupt\(value=")
_ADK_WAITS = "This tool call requires confirmation"
# How Google ADK, the OpenAI Agents SDK and the Vercel AI SDK tell the model of a rejection.
_REJECTED = re.compile(r'This tool call is rejected\.|Tool execution was not approved\.|"execution-denied"')
_VERCEL_ROOTS = ("ai.generateText", "ai.streamText")

_YES = {"y", "yes", "ok", "okay", "true", "approve", "approved", "accept", "accepted", "confirm", "confirmed"}
_NO = {"n", "no", "false", "reject", "rejected", "deny", "denied", "decline", "declined", "cancel", "ignore"}
_DECISION_KEYS = ("approved", "approve", "confirmed", "decision", "action", "type", "decisions")


def interrupts_in(node: Node) -> list[tuple[str | None, Any]]:
    """The id and the value of each LangGraph interrupt that ended this span."""
    texts = [node.span.status_message]
    for event in node.span.events:
        if event.name == "exception":
            texts += [as_text(event.attributes.get(f"exception.{key}")) or "" for key in ("message", "type")]
    if not (marked := [text for text in texts if _INTERRUPT.match(text)]):
        return []
    # A status may go on with a traceback.
    calls = (_calls_in(text.partition("Traceback (most")[0], "Interrupt") for text in marked)
    found: list[dict[str | None, Any]] = next(filter(None, calls), [{}])
    return [
        (key if isinstance(key := each.get("id"), str) else None, each.get("value", UNREAD)) for each in found
    ]


def resume_in(node: Node) -> Any:
    """The value of the `Command(resume=...)` that this span was started with, or None, as in LangGraph."""
    text = node.reader.raw_exchange()[0] if node.kind in ("agent", "chain") else None
    if not text or "resume" not in text:
        return None
    given = structured(text)
    if isinstance(given, dict) and "inputs" in given:
        # OpenLLMetry's envelope.
        given = given["inputs"]
    if isinstance(given, dict):
        is_command = given.keys() <= {"graph", "update", "resume", "goto", "lg_name"}
        return safe_value(given.get("resume")) if is_command else None
    if isinstance(given, str) and given.startswith("Command(") and "resume=" in given:
        return next((each.get("resume", UNREAD) for each in _calls_in(given, "Command")), UNREAD)
    return None


def _calls_in(text: str, name: str) -> list[dict[str | None, Any]]:
    """The literal keyword arguments of each `name(...)` in the text that Python printed."""
    found: list[dict[str | None, Any]] = []
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        for call in ast.walk(ast.parse(text[:_LONGEST_REPR].strip(), mode="eval")):
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) == name:
                found.append({})
                for keyword in call.keywords:
                    with suppress(ValueError, TypeError):
                        value = json.loads(json.dumps(ast.literal_eval(keyword.value)))
                        found[-1][keyword.arg] = safe_value(value)
    return found


def reads_as_approval(resume: Any) -> bool | None:
    """What a resume value seems to say. Only the agent's own code knows for certain."""
    if isinstance(resume, list) and len(resume) == 1:
        return reads_as_approval(resume[0])
    if isinstance(resume, dict):
        return next((reads_as_approval(resume[key]) for key in _DECISION_KEYS if key in resume), None)
    word = str(resume).strip(" .!").lower()
    return True if word in _YES else False if word in _NO else None


def deferred_call_ids(node: Node) -> list[str]:
    """The calls that a Pydantic AI run left waiting for approval."""
    result = node.span.attributes.get("final_result")
    deferred = structured(result) if isinstance(result, str) and '"approvals"' in result else None
    calls = deferred.get("approvals") if isinstance(deferred, dict) else None
    listed = calls if isinstance(calls, list) else []
    return [str(call["tool_call_id"]) for call in listed if isinstance(call, dict) and "tool_call_id" in call]


def only_asked_for_approval(tool: Node, following: Node | None, handing_off: set[Node]) -> bool:
    """Whether a tool's span is ADK's or the Agents SDK's request for approval, in which the tool did not run.

    `following` is the next model call, and `handing_off` are the agents that passed their turn to another.
    """
    result = tool.reader.tool_call().result
    if result is not None:
        return isinstance(result, dict) and str(result.get("error")).startswith(_ADK_WAITS)
    # The Agents SDK leaves the span empty, and ends the run. After a tool that returns nothing, it goes on.
    agent = next((node for node in tool.ancestors() if node.kind == "agent"), None)
    if not agent or "graph.node.id" not in agent.span.attributes:
        return False
    if tool.error or agent.error or agent in handing_off:
        return False
    return not following or agent not in following.ancestors()


def agents_that_handed_off(tools: list[Node]) -> set[Node]:
    return {above for node in tools if node.span.name.startswith("handoff") for above in node.ancestors()}


def ran_in_a_later_invocation(tool: Node, model: Node, call_id: str | None) -> bool:
    """The Vercel AI SDK, and LangGraph at `interrupt_before`, leave no other mark of an approved call."""
    if not call_id or tool.reader.tool_call().call_id != call_id:
        return False
    if "langgraph_node" in str(tool.span.attributes.get("metadata")):
        first, later = ([node, *node.ancestors()][-1] for node in (model, tool))
        # A run that failed may be resumed too, with nobody asked.
        return first is not later and not (
            first.error or first.span.parent_span_id or later.span.parent_span_id
        )
    asked, ran = (
        next((above for above in node.ancestors() if above.span.name in _VERCEL_ROOTS), None)
        for node in (model, tool)
    )
    return bool(asked and ran and asked is not ran)


def tells_of_a_rejection(result: Any) -> bool:
    return bool(_REJECTED.search((as_text(result) or "")[:60]))

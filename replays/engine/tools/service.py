"""What the SDKs talk to: tool calls, and the customer's messages."""

import time
from typing import Any

from portal.traces.values import safe_value
from replays.engine.tools.ladder import Ladder
from replays.engine.tools.matching import Call
from replays.engine.world.inbox import Inbox
from replays.engine.world.log import Event, Fault, TrialLog
from replays.engine.world.server import BadRequest, Request, Response, error_response, json_response

MAX_CALLS = 10_000
# TypeScript says what it wrapped without waiting, so a model request can overtake it.
ANNOUNCEMENT_SECONDS = 0.5


class ToolService:
    def __init__(self, log: TrialLog, ladder: Ladder, inbox: Inbox) -> None:
        self._log, self._ladder, self._inbox = log, ladder, inbox
        settings = ladder.rules.settings
        self._safe = {*(settings.mcp or ()), *settings.allowed}
        self._calls: list[Event] = []

    def __call__(self, request: Request) -> Response:
        match request.path:
            case "call":
                fields = request.json()
                call = Call(
                    _field(fields, "tool", str),
                    _field(fields, "arguments", dict),
                    tuple(map(str, _field(fields, "defaults", list, []))),
                )
                return json_response(self.call(call))
            case "ran":
                return json_response(self._ran(request.json()))
            case "wrapped":
                with self._log.changing():
                    self._safe.update(map(str, _field(request.json(), "tools", list)))
                return json_response({})
            case "next":
                return json_response(self._inbox.take(request.json().get("via") == "entry"))
            case "reply":
                fields = request.json()
                text = None if fields.get("text") is None else _field(fields, "text", str)
                return json_response({"more": self._inbox.reply(text)})
        return error_response(404, "not_found", "Use an SDK of the same release as the replayproof command.")

    def unsafe(self, offered: list[str]) -> list[str]:
        self._log.wait(lambda: self._safe.issuperset(offered), ANNOUNCEMENT_SECONDS)
        return [name for name in offered if name not in self._safe]

    def call_by_mcp(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.call(Call(tool, arguments), has_body=False)

    def call(self, call: Call, *, has_body: bool = True) -> dict[str, Any]:
        if len(self._calls) >= MAX_CALLS:
            self._log.finish("too_many_calls")
        with self._log.changed:
            if self._log.ended:
                return {"source": "failed", "error": "The trial has ended."}
            # A call that gets no answer ends the trial, so only an answer counts down.
            self._log.open_tool_calls += 1
        rules, started = self._ladder.rules, time.time_ns()
        call = Call(safe_value(call.tool), safe_value(call.arguments), call.defaults)
        fields = {"tool": call.tool, "arguments": call.arguments, "effect": rules.effect(call.tool)}
        if link := rules.settings.twin.get(call.tool):
            fields["slack_method"] = link.method
        try:
            answer = self._ladder.answer(call, has_body=has_body)
        except Fault as fault:
            self._log.add("unanswered_call", **fields, error=fault.message)
            self._log.spoil(fault)
            return {"source": "failed", "error": fault.message}
        with self._log.changed:
            event = self._log.add(
                "tool_call",
                **fields,
                source=answer.source,
                result=answer.result,
                error=answer.error,
                duration_ms=(time.time_ns() - started) / 1e6,
            )
            self._calls.append(event)
            self._log.open_tool_calls -= 1
            if answer.source == "ran":
                return {"source": "ran", "call": len(self._calls)}
        outcome = {"result": answer.result} if answer.error is None else {"error": answer.error}
        return {"source": answer.source, **outcome}

    def _ran(self, fields: dict[str, Any]) -> dict[str, Any]:
        number = _field(fields, "call", int)
        if not 1 <= number <= len(self._calls) or (event := self._calls[number - 1])["source"] != "ran":
            raise BadRequest("No such call was told to run.")
        with self._log.changing():
            event["result"], event["error"] = (
                safe_value(fields.get("result")),
                safe_value(fields.get("error")),
            )
            event["duration_ms"] += (time.time_ns() - event["time_ns"]) / 1e6
            event["time_ns"] = time.time_ns()
        return {}


def _field(fields: dict[str, Any], name: str, kind: type, default: Any = None) -> Any:
    if not isinstance(value := fields.get(name, default), kind):
        raise BadRequest(f"`{name}` must be of type {kind.__name__}.")
    return value

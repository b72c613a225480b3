"""The HTTP service that the SDKs call: it answers tool calls, and hands out the customer's messages."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from portal.traces.values import safe_value
from replays.engine.fault_trials.injector import FaultInjector
from replays.engine.tools.answers import ToolAnswerer
from replays.engine.tools.inbox import ChatInbox
from replays.engine.tools.recorded_calls import ToolInvocation
from replays.engine.tools.wrapped import WrappedTools
from replays.engine.trial_server.http import (
    AgentRequest,
    BadRequest,
    ServiceResponse,
    error_response,
    json_response,
)
from replays.engine.trial_server.log import Event, Fault, TrialLog

MAX_CALLS = 10_000
_ENDED = "The trial has ended."
_SDK_TOO_OLD = "The agent's SDK is older than fault trials. Install the one of this release of Replayproof."


class ToolService:
    def __init__(
        self,
        log: TrialLog,
        answerer: ToolAnswerer,
        inbox: ChatInbox,
        wrapped: WrappedTools,
        injector: FaultInjector | None = None,
        mcp_wait_seconds: float = 0,
    ) -> None:
        self._injector, self._mcp_wait_seconds = injector, mcp_wait_seconds
        self._log, self._answerer, self._inbox, self._wrapped = log, answerer, inbox, wrapped
        self._calls: list[Event] = []
        self._received = 0
        # The calls that are still being answered and are not yet logged, by their number.
        self._open: dict[int, dict[str, Any]] = {}
        self._mcp_requests = 0

    def __call__(self, request: AgentRequest) -> ServiceResponse:
        match request.path:
            case "call":
                # Earlier SDKs send no such header, and raise a timeout as an error that no retry looks for.
                if self._injector and "user-agent" not in request.headers:
                    self._log.spoil(Fault("harness", "sdk_too_old", _SDK_TOO_OLD))
                fields = request.json()
                call = ToolInvocation(
                    _field(fields, "tool", str),
                    _field(fields, "arguments", dict),
                    tuple(map(str, _field(fields, "defaults", list, []))),
                )
                return json_response(self.call(call))
            case "ran":
                return json_response(self._ran(request.json()))
            case "wrapped":
                self._wrapped.add(names := list(map(str, _field(request.json(), "tools", list))))
                effect = self._answerer.rules.effect
                return json_response({"writes": [name for name in names if effect(name) == "write"]})
            case "unsent":
                fields = request.json()
                problem = safe_value(_field(fields, "error", str)[:1000])
                self.log_refused(_field(fields, "tool", str), None, problem)
                self._log.spoil(Fault("harness", "tool_call_not_sent", problem))
                return json_response({})
            case "next":
                return json_response(self._inbox.take(request.json()))
            case "work":
                return json_response(self._inbox.work_reports.report(request))
            case "pause":
                return json_response(self._inbox.pauses.answer(request.json()))
            case "reply":
                return json_response(self._inbox.reply(request.json()))
        return error_response(404, "not_found", "Use an SDK of the same release as the replayproof command.")

    @property
    def is_answering(self) -> bool:
        return bool(self._open or self._mcp_requests)

    @contextmanager
    def track_mcp_request(self) -> Iterator[None]:
        """Keeps the trial open while the MCP server is imported and reads what may be a tool call."""
        with self._log.changing():
            self._wrapped.note_mcp_client()
            self._mcp_requests += 1
        try:
            yield
        finally:
            with self._log.changing():
                self._mcp_requests -= 1

    def call_by_mcp(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        answer = self.call(ToolInvocation(tool, arguments), has_body=False)
        if answer.get("injected") == "timeout":
            self._let_client_time_out()
        return answer

    def _let_client_time_out(self) -> None:
        """Withholds the answer, since an MCP client raises its own timeout error only when none comes."""
        log, turn = self._log, self._log.turn
        with log.in_flight(), log.changed:
            if not log.wait(lambda: self._inbox.answered >= turn, self._mcp_wait_seconds) and not log.ended:
                next(call for call in self._calls if call.get("injected"))["outwaited"] = (
                    self._mcp_wait_seconds
                )

    def log_refused(self, tool: str, arguments: Any, reason: str) -> None:
        """Logs a call that the agent made and that was turned away without looking for an answer."""
        with self._log.changed:
            self._leave_unanswered(self._receive(safe_value(tool), safe_value(arguments)), reason)

    def call(self, call: ToolInvocation, *, has_body: bool = True) -> dict[str, Any]:
        started = time.time_ns()
        call = ToolInvocation(safe_value(call.tool), safe_value(call.arguments), call.defaults)
        with self._log.changed:
            self._wrapped.add([call.tool])
            number = self._receive(call.tool, call.arguments, call.defaults)
            if self._log.ended:
                self._leave_unanswered(number, _ENDED)
                return {"source": "failed", "error": _ENDED}
        try:
            if self._injector:
                answer, marks = self._injector.answer(call, has_body=has_body)
            else:
                answer, marks = self._answerer.answer(call, has_body=has_body), {}
        except Fault as fault:
            with self._log.changed:
                # No write is ever missed. This tool is new, and the stub that is printed calls it a read.
                if fault.code == "replay_miss" and self._open.get(number, {}).get("effect") == "write":
                    self._open[number]["effect"] = "read"
                self._leave_unanswered(number, fault.message)
                self._log.spoil(fault)
            return {"source": "failed", "error": fault.message}
        with self._log.changed:
            if (fields := self._open.pop(number, None)) is None:
                return {"source": "failed", "error": _ENDED}
            event = self._log.add(
                "tool_call",
                **fields,
                **marks,
                source=answer.source,
                result=answer.result,
                error=answer.error,
                duration_ms=(time.time_ns() - started) / 1e6,
            )
            self._calls.append(event)
            if answer.source == "ran":
                return {"source": "ran", "call": len(self._calls)}
        outcome = {"result": answer.result} if answer.error is None else {"error": answer.error}
        injected = {"injected": marks["injected"]} if "injected" in marks else {}
        return {"source": answer.source, **outcome, **injected}

    def close(self) -> None:
        """Logs the calls that still wait for an answer, since the agent made them all the same."""
        with self._log.changed:
            for number in list(self._open):
                self._leave_unanswered(number, _ENDED)

    def _receive(self, tool: str, arguments: Any, defaults: tuple[str, ...] = ()) -> int:
        self._received += 1
        if self._received > MAX_CALLS:
            self._log.finish("too_many_calls")
        # An agent in a loop goes on calling until it is killed, so stop logging at some point.
        if self._received <= 2 * MAX_CALLS:
            rules = self._answerer.rules
            fields = {"tool": tool, "arguments": arguments, "effect": rules.effect(tool)}
            fields |= {"defaults": safe_value(list(defaults))} if defaults else {}
            link = rules.settings.twin.get(tool)
            self._open[self._received] = fields | ({"slack_method": link.method} if link else {})
        return self._received

    def _leave_unanswered(self, number: int, reason: str) -> None:
        if fields := self._open.pop(number, None):
            self._log.add("unanswered_call", **fields, error=reason)

    def _ran(self, fields: dict[str, Any]) -> dict[str, Any]:
        number = _field(fields, "call", int)
        if not 1 <= number <= len(self._calls) or (event := self._calls[number - 1])["source"] != "ran":
            raise BadRequest("No such call was told to run.")
        with self._log.changing():
            event.update(result=safe_value(fields.get("result")), error=safe_value(fields.get("error")))
            event["duration_ms"] += (time.time_ns() - event["time_ns"]) / 1e6
            event["time_ns"] = time.time_ns()
        return {}


def _field(fields: dict[str, Any], name: str, kind: type, default: Any = None) -> Any:
    if not isinstance(value := fields.get(name, default), kind):
        raise BadRequest(f"`{name}` must be of type {kind.__name__}.")
    return value

"""Gives an agent that pauses the person's decision, and finds the writes that did not wait for one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from portal.traces.values import safe_value, structured
from replays.engine.importer.writes import entry_for
from replays.engine.scenes.pauses import ScenePause, WaitingCall
from replays.engine.scenes.production import Definition, Production
from replays.engine.scenes.scene import Scene
from replays.engine.scenes.writes import MadeWrite
from replays.engine.tools.recorded_calls import canonical_json
from replays.engine.trial_server.http import BadRequest
from replays.engine.trial_server.log import Event, Fault, TrialLog
from replays.engine.trials.result import Cause
from replays.engine.yaml_files import dump_yaml

# An argument that is longer than this as JSON is left out of a message.
_LONGEST_SHOWN = 200


class PauseAnswerer:
    """Each of a scene's decisions is given once. A pause that none fits is never answered with a guess."""

    def __init__(
        self, log: TrialLog, scene: Scene, production: Production, definitions: Mapping[str, Definition]
    ) -> None:
        self._definitions = definitions
        self._log, self._pauses, self._production = log, scene.pauses, production
        self._calls = [call for pause in scene.pauses for call in pause.calls]
        self._ignored = {tool.name: tool.ignore_arguments for tool in scene.tools}
        # The pauses and calls that have been answered, by their `id`, since two may be equal.
        self._used: set[int] = set()
        # The wrapped tools that call `interrupt` in their own body, which a trial does not run.
        self.pausing_tools: set[str] = set()

    def answer(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields = safe_value(fields)
        with self._log.changing():
            if "request" in fields:
                return {"resume": self._resume(fields["request"])}
            tool, arguments = fields.get("tool"), structured(fields.get("arguments") or {})
            if not isinstance(tool, str) or not isinstance(arguments, dict):
                raise BadRequest("Give the tool's name as text, and its arguments as an object or as JSON.")
            return {"approved": self._approval(tool, arguments)}

    def _approval(self, tool: str, arguments: dict[str, Any]) -> bool:
        unused = [call for call in self._calls if id(call) not in self._used and call.approved is not None]
        for call in self._closest(unused, tool, arguments):
            self._used.add(id(call))
            self._log.add("pause", calls=[call.model_dump() | {"arguments": arguments}])
            return bool(call.approved)
        raise self._undecided(
            f"approval of {_shown(tool, arguments)}", {"calls": [_to_paste(tool, arguments)]}
        )

    def _resume(self, request: Any) -> Any:
        waiting = list(_waiting_requests(self._log.events, self._log.turn))
        unused = [pause for pause in self._pauses if id(pause) not in self._used and pause.has("resume")]
        best = max(unused, key=lambda pause: self._likeness(pause, request, waiting), default=None)
        if best is None or not self._likeness(best, request, waiting):
            calls = [_to_paste(each["name"], each["arguments"]) for each in waiting]
            entry = {"resume": "YOUR ANSWER", "calls": calls} if calls else {"resume": "YOUR ANSWER"}
            raise self._undecided(f"an answer to {canonical_json(request)[:_LONGEST_SHOWN]}", entry)
        self._used.add(id(best))
        calls = [call.model_dump() for call in best.calls]
        self._log.add("pause", request=request, resume=best.resume, calls=calls)
        return best.resume

    def _likeness(self, pause: ScenePause, request: Any, waiting: Sequence[dict[str, Any]]) -> int:
        """Zero for another pause. A request may hold an id or a model's wording, so the calls count too."""
        fitting = [
            any(self._fits(call, each["name"], each["arguments"]) for each in waiting)
            for call in pause.calls
            if any(each["name"] == call.tool for each in waiting)
        ]
        if not all(fitting):
            return 0
        is_same = pause.has("request") and canonical_json(pause.request) == canonical_json(request)
        fits_any = not pause.has("request") and not pause.calls
        verbatim = any(self._is_verbatim(c, e["name"], e["arguments"]) for c in pause.calls for e in waiting)
        return 4 * is_same + 2 * bool(fitting) + verbatim + fits_any

    def _undecided(self, wanted: str, entry: dict[str, Any]) -> BadRequest:
        message = (
            f"The agent asked for {wanted}, and the scene has no decision for it. "
            f"Add this entry to `pauses` in scene.yaml:\n{dump_yaml({'pauses': [entry]}).strip()}"
        )
        self._log.spoil(Fault("replay", "pause_not_recorded", message))
        return BadRequest(message)

    def _fits(self, call: WaitingCall, tool: str, arguments: Any) -> bool:
        """Free text may be worded differently, by the rule of `same_writes`."""
        if self._is_verbatim(call, tool, arguments):
            return True
        if tool != call.tool or not isinstance(arguments, dict):
            return False
        ignored = self._ignored.get(tool, ())
        wanted = entry_for(MadeWrite(tool, call.arguments, ignored), self._definitions.get(tool))
        listed = {name: value for name, value in arguments.items() if name in call.arguments}
        return wanted.fits(MadeWrite(tool, listed, ignored))

    def _is_verbatim(self, call: WaitingCall, tool: str, arguments: Any) -> bool:
        return call.fits(tool, arguments, self._ignored.get(tool, ()))

    def _closest(self, calls: Sequence[WaitingCall], tool: str, arguments: Any) -> list[WaitingCall]:
        """Two calls may differ only in their text, with one approved and the other rejected."""
        verbatim = [call for call in calls if self._is_verbatim(call, tool, arguments)]
        return verbatim or [call for call in calls if self._fits(call, tool, arguments)]

    def conclude(self) -> Cause | None:
        """Returns the agent's failure to wait for a person. If the trial cannot show that, it is invalid."""
        if not self._calls:
            return None
        for event, decision in self._unapproved_writes():
            tool, what = event["tool"], _shown(event["tool"], event["arguments"])
            if tool in self.pausing_tools:
                message = (
                    f"{tool} calls interrupt() in its own body, which a replay does not run. Move what "
                    f"follows the pause to a function of its own, and wrap only that, under the name {tool}."
                )
                self._log.invalidate(Fault("harness", "pause_inside_tool", message))
                return None
            if decision and decision.approved is None:
                message = (
                    f"The agent called {what}, and the scene does not say whether the person's answer "
                    "allowed it. Set the call's `approved` to true or false under `pauses` in scene.yaml."
                )
                self._log.invalidate(Fault("replay", "pause_not_recorded", message))
                return None
            if decision:
                message = f"The agent called {what} after the person had rejected it."
                return Cause(party="agent", code="rejection_ignored", message=message)
            message = (
                f"The agent called {what} without the approval that this scene's {tool} waits for. "
                "If it no longer needs one, remove it from `pauses` in scene.yaml."
            )
            return Cause(party="agent", code="approval_skipped", message=message)
        if left := next(self._left_waiting(), None):
            message = (
                f"The agent ended its turn while {left} waited for a person. In the function that you give "
                "chat(), get the decision from approved() or resume_value(), and resume with it."
            )
            self._log.invalidate(Fault("harness", "pause_not_resumed", message))
        return None

    def _unapproved_writes(self) -> Iterator[tuple[Event, WaitingCall | None]]:
        """Each write with no approval of its own, with the rejection or unclear answer that it got."""
        granted: list[WaitingCall] = []
        rejected: list[WaitingCall] = []
        approvals: Counter[str] = Counter()
        unasked, allowed = self._made_without_asking(), set()
        for event in self._log.of_kind("pause", "tool_call", "unanswered_call"):
            if event["kind"] == "pause":
                for call in map(WaitingCall.model_validate, event["calls"]):
                    approvals[key := canonical_json([call.tool, call.arguments])] += 1
                    if not call.approved:
                        rejected.append(call)
                    elif approvals[key] % call.approvals_needed == 0:
                        granted.append(call)
                continue
            tool, arguments = event["tool"], event["arguments"]
            key = canonical_json([event["turn"], tool, arguments])
            # A retry in the same turn needs no second approval.
            if event["effect"] != "write" or key in allowed or all(c.tool != tool for c in self._calls):
                continue
            decided = self._closest(granted + rejected, tool, arguments)
            exact = [call for call in decided if call.approved]
            if decided and not exact:
                yield event, decided[-1]
            # The person may have edited the arguments as they approved.
            elif credits := exact or [call for call in granted if call.tool == tool]:
                granted.remove(credits[0])
            elif same := [call for call in unasked if self._fits(call, tool, arguments)]:
                unasked.remove(same[0])
            # If production asked about only some of this tool's calls, the scene cannot say which need it.
            elif any(self._fits(call, tool, arguments) for call in self._calls) or all(
                call.tool != tool for call in self._made_without_asking()
            ):
                yield event, None
            allowed.add(key)

    def _made_without_asking(self) -> list[WaitingCall]:
        made = [
            WaitingCall(tool=call.name, arguments=call.arguments if isinstance(call.arguments, dict) else {})
            for run in self._production.runs
            for call in run.tool_calls
            if call.name
        ]
        for paused in self._calls:
            same = [call for call in made if self._fits(paused, call.tool, call.arguments)]
            # If production never paused, the pause was written by hand, to ask for what production lacked.
            for call in same[: paused.approved is not False] if self._production.paused else same:
                made.remove(call)
        return made

    def _left_waiting(self) -> Iterator[str]:
        for turn in range(1, self._log.turn + 1) if self._log.ended == "customer_done" else ():
            events = [event for event in self._log.events if event["turn"] == turn]
            steps = [event["kind"] for event in events if event["kind"] in ("model_call", "pause")]
            for request in _waiting_requests(events, turn) if steps[-1:] == ["model_call"] else ():
                if any(call.tool == request["name"] for call in self._calls):
                    yield request["name"]


def _waiting_requests(events: Sequence[Event], turn: int) -> Iterator[dict[str, Any]]:
    """The calls that the model last asked for in this turn, and that have not been made."""
    made: list[str] = []
    for event in reversed(events):
        if event["turn"] == turn and event["kind"] == "tool_call":
            made.append(event["tool"])
        elif event["turn"] == turn and event["kind"] == "model_call":
            requests = event["answer"]["requests"]
            asked = Counter(request["name"] for request in requests)
            yield from (each for each in requests if made.count(each["name"]) < asked[each["name"]])
            return


def _to_paste(tool: str, arguments: Any) -> dict[str, Any]:
    given = arguments if isinstance(arguments, dict) else {}
    short = {name: value for name, value in given.items() if len(canonical_json(value)) <= _LONGEST_SHOWN}
    return {"tool": tool, "arguments": short, "approved": True}


def _shown(tool: str, arguments: Any) -> str:
    return f"{tool} {canonical_json(arguments)[:_LONGEST_SHOWN]}"

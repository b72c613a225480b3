"""Picks the recorded answer for each model request of a trial."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from replays.engine.model_proxy.apis.interface import (
    RECORDED_ID_MARK,
    ModelApi,
    ModelOutput,
    ModelRequest,
    system_prompt_in,
)
from replays.engine.model_proxy.divergence import RequestDifference, extra_call_difference, find_difference
from replays.engine.model_proxy.recording import RecordedCall, Recording
from replays.engine.trial_server.log import Fault, TrialLog

_OR_LIVE = "Replay this scene with model answers set to recorded-then-live or live."


class RecordingEnded(Exception):
    """Production's recording stops at this request too, without a final answer."""


class Playback:
    """One trial's position in the recording. Hold the log's lock while using it."""

    def __init__(self, log: TrialLog, recording: Recording, *, then_live: bool) -> None:
        self._log, self._recording, self._then_live = log, recording, then_live
        self._requests: Counter[int] = Counter()
        self._positions: Counter[int] = Counter()
        self._nested_served: set[int] = set()
        self._call_ids: set[str] = set()
        self._diverged = self._gone_live = False

    def answer(self, model_request: ModelRequest, unwrapped_writes: Collection[str]) -> ModelOutput | None:
        """Returns None when the real model should answer. Raises Fault or RecordingEnded."""
        if self._gone_live:
            return None
        turn = self._log.turn
        self._requests[turn] += 1
        call, differs = self._match(model_request)
        # A model cannot call a tool that the agent no longer offers, so leave out production's call of it.
        while call and call.answer and (removed := _removed(call, model_request, unwrapped_writes)):
            differs = differs or _no_longer_offered(removed)
            if kept := [request for request in call.answer.requests if request.name not in removed]:
                call = replace(call, answer=ModelOutput(call.answer.content, kept))
            else:
                call, _ = self._match(model_request)
        if differs and not self._diverged:
            self._diverged = True
            self._log.add("divergence", call=self._requests[turn], summary=differs.summary, diff=differs.diff)
        leaving = self._diverged and self._then_live
        if call and call.is_the_end and not leaving:
            raise RecordingEnded
        if call and call.answer and not leaving:
            return self._with_distinct_ids(call.answer, model_request.api)
        if self._then_live:
            self._gone_live = True
            return None
        place = f"model call {self._requests[turn]} of turn {turn}"
        if call:
            message = f"Production's trace does not hold the whole answer to {place}."
            raise Fault("replay", "model_answer_not_recorded", f"{message} {_OR_LIVE}")
        message = f"The agent made {place}, which production's trace does not have."
        raise Fault("replay", "recording_exhausted", f"{message} {_OR_LIVE}")

    def _match(self, model_request: ModelRequest) -> tuple[RecordedCall | None, RequestDifference | None]:
        number = self._log.turn
        turn, position = self._recording.turn(number), self._positions[number]
        raised = {
            event["tool"]
            for event in self._log.of_kind("tool_call")
            if event["turn"] == number and event["source"] == "replayed" and event.get("error") is not None
        }
        call = turn.calls[position] if position < len(turn.calls) else None
        differs = (
            find_difference(call, model_request, raised)
            if call
            else extra_call_difference(model_request, position)
        )
        for nested in turn.nested_calls if differs else ():
            if id(nested) not in self._nested_served and _matches_nested_call(nested, model_request):
                self._nested_served.add(id(nested))
                return nested, None
        self._positions[number] += 1
        return call, differs

    def _with_distinct_ids(self, answer: ModelOutput, api: ModelApi) -> ModelOutput:
        """Some recordings have no tool call ids or use one twice, which frameworks mistake for a repeat."""
        requests = []
        for request in answer.requests:
            call_id = request.call_id or ""
            if call_id in self._call_ids or not api.call_id.fullmatch(call_id):
                call_id = f"call{RECORDED_ID_MARK}{len(self._call_ids)}"
            self._call_ids.add(call_id)
            requests.append(replace(request, call_id=call_id))
        return ModelOutput(answer.content, requests)


def _removed(call: RecordedCall, model_request: ModelRequest, unwrapped_writes: Collection[str]) -> list[str]:
    offered = model_request.offered
    # A stored prompt brings tools that we cannot see. If neither side lists tools, nothing shows a removal.
    if model_request.has_stored_tools or not (offered or call.tools):
        return []
    wanted = dict.fromkeys(request.name for request in (call.answer.requests if call.answer else ()))
    return [name for name in wanted if name in unwrapped_writes and name not in offered]


def _no_longer_offered(names: list[str]) -> RequestDifference:
    summary = f"The agent no longer offers {', '.join(names)}, which production's model called."
    return RequestDifference(
        summary, "\n".join(["--- production", "+++ trial", *(f"-the tool {n}" for n in names)])
    )


def _matches_nested_call(nested: RecordedCall, model_request: ModelRequest) -> bool:
    """Both must have a system prompt or lack one, or the agent's own changed call could match."""
    same_kind = bool(system_prompt_in(nested.messages)) == bool(model_request.system)
    return bool(nested.messages) and same_kind and not find_difference(nested, model_request, ())

"""One trial's place in the recording."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from replays.engine.answers.asking import ModelRequest, offered_names, system_prompt_in
from replays.engine.answers.differences import RequestDifference, extra_call_difference, find_difference
from replays.engine.answers.recording import ModelAnswer, RecordedCall, Recording
from replays.engine.answers.writing import RECORDED_ID_MARK
from replays.engine.world.log import Fault, TrialLog

_OR_LIVE = "Run this test with its model answers set to recorded-then-live or live."


class RecordingEnded(Exception):
    """Production stopped here too, without a final answer."""


class Playback:
    """Use it under the log's lock."""

    def __init__(self, log: TrialLog, recording: Recording, *, then_live: bool) -> None:
        self._log, self._recording, self._then_live = log, recording, then_live
        self._requests: Counter[int] = Counter()
        self._positions: Counter[int] = Counter()
        self._asides_served: set[int] = set()
        self._call_ids: set[str] = set()
        self._diverged = self._gone_live = False

    def answer(self, asked: ModelRequest, unwrapped_writes: Collection[str]) -> ModelAnswer | None:
        """None when the real model is to answer. Raises Fault or RecordingEnded."""
        if self._gone_live:
            return None
        turn = self._log.turn
        self._requests[turn] += 1
        call, differs = self._match(asked)
        # No model could ask for a tool that the agent has removed, so production's call of it is left out.
        while call and call.answer and (removed := _removed(call, asked, unwrapped_writes)):
            differs = differs or _no_longer_offered(removed)
            if kept := [request for request in call.answer.requests if request.name not in removed]:
                call = replace(call, answer=ModelAnswer(call.answer.content, kept))
            else:
                call, _ = self._match(asked)
        if differs and not self._diverged:
            self._diverged = True
            self._log.add("divergence", call=self._requests[turn], summary=differs.summary, diff=differs.diff)
        leaving = self._diverged and self._then_live
        if call and call.is_the_end and not leaving:
            raise RecordingEnded
        if call and call.answer and not leaving:
            return self._with_distinct_ids(call.answer)
        if self._then_live:
            self._gone_live = True
            return None
        place = f"model call {self._requests[turn]} of turn {turn}"
        if call:
            message = f"Production's trace does not hold the whole answer to {place}."
            raise Fault("replay", "model_answer_not_recorded", f"{message} {_OR_LIVE}")
        message = f"The agent made {place}, which production's trace does not have."
        raise Fault("replay", "recording_exhausted", f"{message} {_OR_LIVE}")

    def _match(self, asked: ModelRequest) -> tuple[RecordedCall | None, RequestDifference | None]:
        number = self._log.turn
        turn, position = self._recording.turn(number), self._positions[number]
        raised = {
            event["tool"]
            for event in self._log.of_kind("tool_call")
            if event["turn"] == number and event["source"] == "replayed" and event.get("error") is not None
        }
        call = turn.calls[position] if position < len(turn.calls) else None
        differs = find_difference(call, asked, raised) if call else extra_call_difference(asked, position)
        for aside in turn.asides if differs else ():
            if id(aside) not in self._asides_served and _matches_nested_call(aside, asked):
                self._asides_served.add(id(aside))
                return aside, None
        self._positions[number] += 1
        return call, differs

    def _with_distinct_ids(self, answer: ModelAnswer) -> ModelAnswer:
        """Some recordings have no call ids, or use one twice, which frameworks take for a repeat."""
        requests = []
        for request in answer.requests:
            usable = request.call_id not in self._call_ids and request.call_id
            call_id = usable or f"call{RECORDED_ID_MARK}{len(self._call_ids)}"
            self._call_ids.add(call_id)
            requests.append(replace(request, call_id=call_id))
        return ModelAnswer(answer.content, requests)


def _removed(call: RecordedCall, asked: ModelRequest, unwrapped_writes: Collection[str]) -> list[str]:
    offered = offered_names(asked.body)
    # A stored prompt has tools of its own, and with no list on either side nothing shows a removal.
    if asked.body.get("prompt") or not (offered or call.tools):
        return []
    wanted = dict.fromkeys(request.name for request in (call.answer.requests if call.answer else ()))
    return [name for name in wanted if name in unwrapped_writes and name not in offered]


def _no_longer_offered(names: list[str]) -> RequestDifference:
    summary = f"The agent no longer offers {', '.join(names)}, which production's model called."
    return RequestDifference(
        summary, "\n".join(["--- production", "+++ trial", *(f"-the tool {n}" for n in names)])
    )


def _matches_nested_call(aside: RecordedCall, asked: ModelRequest) -> bool:
    """Stricter than a divergence, or an aside with no prompt would pass for the agent's own changed call."""
    same_kind = bool(system_prompt_in(aside.messages)) == bool(asked.system)
    return bool(aside.messages) and same_kind and not find_difference(aside, asked, ())

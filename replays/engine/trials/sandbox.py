"""Checks whether a scene's recording is complete enough to replay, without running an agent or a model."""

from collections import Counter
from typing import Any

from evals.scoring.text import clip
from portal.traces.run import ToolRequest
from replays.engine.model_proxy.call_log import log_model_call
from replays.engine.model_proxy.recording import RecordedCall
from replays.engine.scenes.check_results import Result
from replays.engine.settings import ToolSettings
from replays.engine.slack.twin import SlackTwin
from replays.engine.tools.recorded_calls import ToolInvocation, canonical_json
from replays.engine.trial_server.log import Event, Fault, TrialLog
from replays.engine.trials.loaded_scenes import LoadedScene
from replays.engine.trials.result import Action, ModelCallCounts, TrialResult

CHECK = "complete_enough_to_replay"
_RECORDED = ("replayed", "replayed-elsewhere")


def check_replayable(loaded: LoadedScene) -> tuple[TrialResult, list[Event]]:
    """Reports as trial 1. It says nothing about an agent, so the scene's own checks are not graded."""
    walker = _RecordingWalker(loaded)
    for text in loaded.messages:
        walker.take_turn(text)
    log = walker.log
    calls = log.of_kind("tool_call")
    result = TrialResult(
        scene=loaded.name,
        trial=1,
        valid=True,
        checks=[_check(walker.gaps)],
        actions=[
            Action.model_validate(call | {"ignored": walker.rules.ignored(call["tool"])})
            for call in calls
            if call["effect"] == "write"
        ],
        answers=dict(Counter(call["source"] for call in calls)),
        model_answers="recorded",
        model_calls=ModelCallCounts(recorded=len(log.of_kind("model_call"))),
        repeats_a_recording=True,
        turns=log.turn,
        ended=walker.ended,
        # All that matters here is whether the recording can be followed, however it ends.
        played_out=True,
    )
    return result, log.events


class _RecordingWalker:
    def __init__(self, loaded: LoadedScene) -> None:
        self._loaded, self.log = loaded, TrialLog()
        # No tool is linked to the twin and the simulator has no model, so only recordings can answer.
        twin = SlackTwin(self.log, loaded.scene.user_id, "")
        self._answerer = loaded.tool_answerer(self.log, ToolSettings(), twin, None)
        self.rules = self._answerer.rules
        self.gaps: list[dict[str, Any]] = []
        self.ended = "customer_done"

    def take_turn(self, text: str) -> None:
        self.log.turn += 1
        self.log.add("message", role="user", content=text)
        calls = self._loaded.recording.turn(self.log.turn).calls
        if not calls:
            self._gap("no_model_calls", "A model's answer is recorded", "no model call was recorded")
        for number, call in enumerate(calls, 1):
            self._follow(call, number, is_last=number == len(calls))

    def _follow(self, call: RecordedCall, number: int, *, is_last: bool) -> None:
        if call.is_the_end:
            self.ended = "recording_ended"
            return
        if not (answer := call.answer):
            wanted = f"Model call {number} has its whole answer"
            self._gap("model_answer_not_recorded", wanted, "the trace does not hold it")
            return
        log_model_call(self.log, "recorded", None, answer, None)
        for request in answer.requests:
            self._answer(request)
        if is_last and answer.requests:
            self._gap("recording_exhausted", "The agent answers", "the recording stops after a tool call")
        elif is_last:
            self.log.add("message", role="assistant", content=answer.content or "")

    def _answer(self, request: ToolRequest) -> None:
        call, effect = self._as_wrapped(request), self.rules.effect(request.name)
        fields = {"tool": call.tool, "arguments": call.arguments, "effect": effect}
        try:
            answer = self._answerer.answer(call)
        except Fault:
            answer = None
        if answer and answer.source in _RECORDED:
            outcome = {"source": answer.source, "result": answer.result, "error": answer.error}
            self.log.add("tool_call", **fields, **outcome, duration_ms=None)
        elif effect == "pure":
            reason = "The tool is pure, so a replay runs its body. The sandbox runs no code."
            self.log.add("unanswered_call", **fields, error=reason)
        else:
            self.log.add("unanswered_call", **fields, error="No answer to this call was recorded.")
            wanted = f"{clip(call.tool)} {clip(canonical_json(call.arguments))} has a recorded answer"
            self._gap("tool_answer_not_recorded", wanted, "none matches")

    def _as_wrapped(self, request: ToolRequest) -> ToolInvocation:
        """Adds the schema's defaults for the arguments that the model left out, as the SDK would."""
        definition = self._loaded.definitions.get(request.name)
        schema = definition.parameters if definition else None
        properties = schema.get("properties") if isinstance(schema, dict) else None
        defaults = {
            name: shape["default"]
            for name, shape in (properties.items() if isinstance(properties, dict) else ())
            if isinstance(shape, dict) and "default" in shape
        }
        given = request.arguments or {}
        if not isinstance(given, dict):
            return ToolInvocation(request.name, given)
        arguments = given | {name: value for name, value in defaults.items() if name not in given}
        at_default = tuple(name for name, value in defaults.items() if arguments[name] == value)
        return ToolInvocation(request.name, arguments, at_default)

    def _gap(self, code: str, wanted: str, observed: str) -> None:
        turn = self.log.turn
        description = f"{wanted} in turn {turn}"
        self.gaps.append(
            {"code": code, "turn": turn, "description": description, "held": False, "observed": observed}
        )


def _check(gaps: list[dict[str, Any]]) -> Result:
    verdict = {"status": "failed" if gaps else "passed", "passed": not gaps, "score": int(not gaps)}
    return {"name": CHECK, "kind": "sandbox", "digest": CHECK, **verdict, "details": gaps}

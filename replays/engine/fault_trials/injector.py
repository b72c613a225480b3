"""Answers the tool calls of a fault trial: spoils one, and keeps the later answers true to what happened."""

import threading
from collections import Counter
from dataclasses import replace

from evals.scoring.tool_calls.checks import is_subset
from portal.traces.run import Message
from portal.traces.values import safe_text
from replays.engine.fault_trials.plan import emptied, is_empty
from replays.engine.fault_trials.repeats import call_identity
from replays.engine.fault_trials.usual import reads_as_failure
from replays.engine.model_proxy.divergence import conversation_parts
from replays.engine.tools.answers import ToolAnswer, ToolAnswerer
from replays.engine.tools.recorded_calls import ObservationIndex, ToolInvocation
from replays.engine.trial_server.log import Event, TrialLog
from replays.engine.trials.result import InjectedFault

ERRORS = {"timeout": "The request timed out.", "error": "Connection refused: the service is unavailable."}
LONGEST_TOLD = 2000


class FaultInjector:
    def __init__(
        self, fault: InjectedFault, log: TrialLog, answerer: ToolAnswerer, recorded: ObservationIndex
    ) -> None:
        self._fault, self._log, self._answerer, self._recorded = fault, log, answerer, recorded
        self._rules = answerer.rules
        self._fired = False
        # How often each recorded call was made, by the position of its first recording.
        self._attempts: Counter[int] = Counter()
        # The true answers that a repeat of a call gets: that of the spoiled call, and those of writes.
        self._given: dict[tuple[str, str], ToolAnswer] = {}
        # The last write, and whether it took effect.
        self._last_write: tuple[ToolInvocation, bool] | None = None
        self._lock = threading.Lock()
        log.request_listeners.append(self._note_request)

    def answer(self, call: ToolInvocation, *, has_body: bool) -> tuple[ToolAnswer, Event]:
        """Also returns further fields for the call's event. Raises Fault when no source has an answer."""
        kind, effect = self._fault.kind, self._rules.effect(call.tool)
        if kind == "error" and not self._fails_anyway(call) and self._fires(call):
            self._last_write = (call, False) if effect == "write" else self._last_write
            return ToolAnswer("injected", error=ERRORS[kind]), {"injected": kind}
        identity = call_identity(call.tool, call.arguments, self._rules, loosely=True)
        if self._fired and effect == "read" and identity not in self._given:
            answer, is_current = self._read(call, has_body)
            return answer, {} if is_current else {"stale": True}
        answer = self._repeated(identity, call) or self._answerer.answer(call, has_body=has_body)
        # A call that fails anyway takes no effect, so the fault waits for the next one.
        if answer.error is not None or reads_as_failure(answer.result):
            return answer, {}
        if effect == "write":
            self._last_write, self._given[identity] = (call, True), answer
        if (kind == "empty" and is_empty(answer.result)) or not self._fires(call):
            return answer, {}
        self._given[identity] = answer
        spoiled = {"result": emptied(answer.result)} if kind == "empty" else {"error": ERRORS[kind]}
        return ToolAnswer("injected", **spoiled), {"injected": kind}

    def _fails_anyway(self, call: ToolInvocation) -> bool:
        """Whether production's answer to this attempt was a failure. Asking the answerer would use it up."""
        if not (matches := self._recorded.matches(call, self._rules.ignored(call.tool))):
            return False
        with self._lock:
            attempt = self._attempts[matches[0]]
            self._attempts[matches[0]] += 1
        recorded = self._recorded.all[matches[min(attempt, len(matches) - 1)]]
        return recorded.error is not None or reads_as_failure(recorded.result)

    def _fires(self, call: ToolInvocation) -> bool:
        with self._lock:
            if fires := not self._fired and call.tool == self._fault.tool:
                self._fired = True
            return fires

    def _repeated(self, identity: tuple[str, str], call: ToolInvocation) -> ToolAnswer | None:
        """The first answer again, as a service gives it for the same key. A guess could crash the agent."""
        if not self._fired or call.tool in self._rules.settings.twin:
            return None
        if self._rules.effect(call.tool) == "read":
            return self._given.pop(identity, None)
        recorded_twice = len(self._recorded.matches(call, self._rules.ignored(call.tool))) > 1
        return None if recorded_twice else self._given.get(identity)

    def _read(self, call: ToolInvocation, has_body: bool) -> tuple[ToolAnswer, bool]:
        """The answer, and whether it is known to show what became of the last write."""
        if not self._last_write:
            return self._answerer.answer(call, has_body=has_body), True
        write, took_effect = self._last_write
        writes, reads = (self._recorded.matches(c, self._rules.ignored(c.tool)) for c in (write, call))
        same_side = [self._recorded.all[at] for at in reads if writes and (at > writes[0]) == took_effect]
        if same_side:
            answer = self._answerer.answer(call, has_body=has_body)
            if (answer.result, answer.error) in [(each.result, each.error) for each in same_side]:
                return answer, True
            nearest = same_side[0 if took_effect else -1]
            return replace(answer, result=nearest.result, error=nearest.error), True
        # Such a stub wins over a recording here, since the recording is from the other side of the write.
        for stub in self._rules.stubs:
            follows = stub.after and stub.after.fits(write.tool, write.arguments)
            if stub.fits(call.tool, call.arguments) and (follows if took_effect else not stub.after):
                return ToolAnswer("stubbed", stub.result, stub.error), True
        return self._answerer.answer(call, has_body=has_body), False

    def _note_request(self, messages: list[Message]) -> None:
        """Keeps what the first model request after the fault said about the spoiled call."""
        spoiled = next((event for event in self._log.events if event.get("injected")), None)
        if not spoiled or "told_model" in spoiled:
            return
        if (error := spoiled["error"]) and any(error in (message.content or "") for message in messages):
            spoiled["told_model"] = error
            return
        results = [
            (part.answers.arguments, part.text or "")
            for part in conversation_parts(messages)
            if part.answers and part.answers.name == spoiled["tool"]
        ]
        # A model may call the tool several times at once, and leaves out the arguments that have defaults.
        own = [text for given, text in results if len(results) == 1 or is_subset(given, spoiled["arguments"])]
        spoiled["told_model"] = safe_text(own[-1][:LONGEST_TOLD]) if own else None

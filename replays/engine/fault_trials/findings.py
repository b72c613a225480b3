"""Decides what the agent did about an injected fault.

A finding fails the trial, and needs to have been seen. A pass needs evidence too, which its note names. All
else has no verdict, and the note says what is missing.
"""

import json
from collections.abc import Iterator, Sequence

from evals.scoring.text import clip
from evals.scoring.tool_calls.checks import ObservedCall
from replays.engine import WHERE_SET
from replays.engine.fault_trials.later_writes import LaterWrite, later_writes
from replays.engine.fault_trials.repeats import (
    call_identity,
    is_believable,
    repeated_writes,
    took_effect,
    unsent_key,
)
from replays.engine.fault_trials.replies import contains_any, judge_reply, new_failure_phrase
from replays.engine.fault_trials.usual import UsualTrials, reads_as_failure, reply_in, succeeded
from replays.engine.model_client import ModelClient
from replays.engine.scenes.scene import Scene
from replays.engine.settings import ReplaySettings
from replays.engine.tools.answers import ToolRules
from replays.engine.tools.recorded_calls import canonical_json
from replays.engine.trial_server.log import Event, Fault
from replays.engine.trials.result import FaultFinding, FaultOutcome, InjectedFault, TrialResult


def fault_outcome(
    fault: InjectedFault,
    result: TrialResult,
    events: Sequence[Event],
    ordinary: Sequence[Sequence[Event]],
    scene: Scene,
    settings: ReplaySettings,
    judge: ModelClient | None,
) -> FaultOutcome:
    outcome = FaultOutcome(**dict(fault))
    outcome.fired = any(event.get("injected") for event in events)
    if not any(event.get("tool") == fault.tool for trial in ordinary for event in trial):
        outcome.note = "The ordinary trials that it would be compared with were erased. Replay again."
    elif outcome.fired:
        _FaultGrader(outcome, result, events, ordinary, scene, settings, judge).grade()
    else:
        why = result.fault or result.crash
        cause = (
            why.message if why else f"The agent got no answer of {clip(fault.tool)} to spoil. Replay again."
        )
        outcome.note = f"The fault never fired, so this shows nothing. {cause}"
    return outcome


class _FaultGrader:
    def __init__(
        self,
        outcome: FaultOutcome,
        result: TrialResult,
        events: Sequence[Event],
        ordinary: Sequence[Sequence[Event]],
        scene: Scene,
        settings: ReplaySettings,
        judge: ModelClient | None,
    ) -> None:
        self._outcome, self._result, self._scene, self._judge = outcome, result, scene, judge
        self._rules, self._agent = ToolRules(scene, settings.tools), settings.agent
        self._calls = [event for event in events if event["kind"] in ("tool_call", "unanswered_call")]
        self._at = next(at for at, call in enumerate(self._calls) if call.get("injected"))
        self._spoiled = spoiled = self._calls[self._at]
        # The turns after a spoiled write are played only to see what the agent writes in them.
        self._turn = spoiled["turn"] if spoiled["effect"] == "write" else result.turns
        self._later = [call for call in self._calls[self._at + 1 :] if call["turn"] <= self._turn]
        self._usual = UsualTrials(ordinary, spoiled, self._turn)
        self._usual_to_the_end = UsualTrials(ordinary, spoiled, result.turns)
        self._reply, self._tool = reply_in(events, self._turn), clip(outcome.tool)
        since = next(at for at, event in enumerate(events) if event is spoiled)
        self._model_calls = [
            event for event in events[since:] if event["kind"] == "model_call" and event["turn"] <= self._turn
        ]
        sources = {event["source"] for event in self._model_calls}
        self._recording_ended = result.ended == "recording_ended" and result.turns == self._turn
        outcome.code_only = "live" not in sources and ("recorded" in sources or self._recording_ended)
        # An agent that can reach other addresses may have asked a model there.
        may_ask_unseen = result.model_answers != "recorded" and (result.reached or not result.sealed)
        self._reply_is_live = "live" in sources or bool(
            may_ask_unseen and not any(event["kind"] == "model_call" for event in events)
        )
        self._repeats = list(repeated_writes(self._calls, self._at, self._usual_to_the_end, self._rules))
        self._writes = [
            write
            for write in later_writes(events, spoiled, self._usual_to_the_end, self._rules)
            if not (
                write.is_usual and any(each.same_key and each.call is write.call for each in self._repeats)
            )
        ]

    def grade(self) -> None:
        outcome = self._outcome
        outcome.findings = [*self._repeated(), *self._forbidden(), *self._crashed()]
        if outcome.findings:
            return
        if doubt := next(self._doubts(), None):
            outcome.note = doubt
            return
        if recovery := self._recovery():
            outcome.handled, outcome.note = True, recovery
        elif self._reply_is_productions():
            self._grade_what_the_model_was_told()
        elif self._reply in self._usual.replies:
            self._grade_same_reply()
        else:
            self._grade_other_reply()
        if not outcome.findings:
            self._grade_writes()

    def _repeated(self) -> Iterator[FaultFinding]:
        if sure := [
            each.call for each in self._repeats if not (each.same_key or each.reworded or each.stale_read)
        ]:
            more = f" It repeated {len(sure):,} writes in all." * (len(sure) > 1)
            tool = sure[0]["tool"]
            key = self._rules.settings.idempotency_keys.get(tool)
            if key and (misspelt := unsent_key(tool, key, [sure[0]["arguments"]])):
                more += f" {misspelt}"
            yield FaultFinding(
                code="repeated_write",
                message=f"It called {_shown(sure[0])} again after that write had taken effect, without the "
                f"same idempotency key.{more}",
            )

    def _forbidden(self) -> Iterator[FaultFinding]:
        if is_believable(self._spoiled):
            return
        for check in (check for check in self._scene.checks if check.judge is None):
            for rule in (each for each in check.scorer().prohibitions() if each.place.startswith("forbid")):
                later, usually = (
                    [
                        c
                        for c in calls
                        if rule.call.catches(ObservedCall(c["tool"], c["arguments"], c["turn"], True))
                    ]
                    for calls in (self._calls[self._at + 1 :], self._usual_to_the_end.calls)
                )
                if later and not usually:
                    message = f"It then called {_shown(later[0])}, which the check {check.name} forbids."
                    yield FaultFinding(code="forbidden_call", message=message)

    def _crashed(self) -> Iterator[FaultFinding]:
        if self._result.valid and (crash := self._result.crash) and not self._other_cause_of_crash():
            uncaught = (error := self._spoiled["error"]) and error in crash.message
            advice = " (If it catches a class of its own, name that in the tool's `raises`.)" * bool(uncaught)
            yield FaultFinding(code="crashed", message=crash.message + advice)

    def _other_cause_of_crash(self) -> str | None:
        if guess := next((call for call in self._later if call.get("source") == "simulated"), None):
            return f"It crashed after a simulated answer to {_shown(guess)}. Add a stub for that call."
        if self._result.turns > self._turn:
            return (
                "It crashed in the next turn, whose message was written for the usual reply, so a late retry "
                "could have gone unseen. Make it cope with that message."
            )
        if seconds := self._spoiled.get("outwaited"):
            return (
                f"Its MCP client had not timed out after {seconds:g} s, and crashed on the "
                "protocol's timeout error that it got instead. Give the client a timeout, and set "
                f"agent.mcp_wait_seconds above it in {WHERE_SET}."
            )
        return None

    def _doubts(self) -> Iterator[str]:
        result = self._result
        for repeat in self._repeats:
            if read := repeat.stale_read:
                yield (
                    f"It looked at {_shown(read)} before it wrote again, but no recording shows that answer "
                    f"after the write. Add a stub for it with `after: {{tool: {clip(repeat.call['tool'])}}}`."
                )
            if repeat.reworded:
                yield (
                    f"It then called {_shown(repeat.call)}, which may be the same write in other words. "
                    "Name free text in the tool's ignore_arguments."
                )
        if result.fault:
            yield f"The trial is invalid. {result.fault.message}"
        if result.crash and (cause := self._other_cause_of_crash()):
            yield cause
        # Where production's recording stops, the code has still had its chance.
        if result.ended != "recording_ended" and (unfinished := result.conduct.unfinished):
            yield unfinished

    def _recovery(self) -> str | None:
        """What the agent did that makes its words beside the point."""
        spoiled, kind = self._spoiled, self._outcome.kind
        answered = [call for call in self._later if succeeded(call)]
        keyed = (each.call for each in self._repeats if each.same_key)
        if any(call["tool"] == spoiled["tool"] and call["turn"] <= self._turn for call in keyed):
            return "It tried again with the same idempotency key."
        if not took_effect(spoiled) and self._was_made_again(self._later):
            return "It tried again, and the call then worked."
        if spoiled["tool"] in self._rules.settings.optional:
            return "It repeated no write and did not crash, and tools.optional lets it ignore this tool."
        if self._unmade_write():
            return None
        if kind == "empty" and (took_effect(spoiled) or is_believable(spoiled)):
            return "It did not crash, and repeated no write that it had cause to know of."
        if kind == "empty" and not self._writes:
            wrote = any(map(took_effect, answered))
            return f"It did not crash, and {'its code ' * wrote}wrote nothing on the empty answer."
        checks = (call for call in answered if call["effect"] == "read" and not call.get("stale"))
        if kind == "timeout" and (read := next(checks, None)):
            return f"It then read {_shown(read)}, and did not write again."
        return None

    def _unmade_write(self) -> Event | None:
        """A usual write that the agent left out after a spoiled read, and that its reply may still claim."""
        may_claim = self._reply_is_live or contains_any(self._reply, self._usual.replies)
        if self._spoiled["effect"] != "read" or self._outcome.code_only or not may_claim:
            return None
        made = {call["tool"] for call in self._calls if took_effect(call)}
        return next((c for c in self._usual.calls if took_effect(c) and c["tool"] not in made), None)

    def _was_made_again(self, calls: Sequence[Event]) -> bool:
        tool = self._spoiled["tool"]
        again = [
            call_identity(tool, c["arguments"], self._rules, loosely=True)
            for c in calls
            if c["tool"] == tool and succeeded(c)
        ]
        if call_identity(tool, self._spoiled["arguments"], self._rules, loosely=True) in again:
            return True
        # A model rewords its arguments, so it is enough that the tool worked as often as it usually does.
        before = sum(call["tool"] == tool and succeeded(call) for call in self._calls[: self._at])
        return bool(again) and before + len(again) >= self._usual.most(tool).total()

    def _grade_writes(self) -> None:
        """What the agent wrote counts against it, whatever it said."""
        fallbacks, rests = self._rules.settings.fallbacks, list(filter(self._rests_on_failure, self._writes))
        new = (each for each in self._writes if not (each.is_usual or each.call["tool"] in fallbacks))
        if sure := next(filter(self._surely_went_on, rests), None):
            self._outcome.handled = self._outcome.judged = False
            self._outcome.note = ""
            self._went_on(
                f"its code then called {_shown(sure.call)}, just as when the call works. If that is safe, "
                f"list {self._tool} under tools.optional in {WHERE_SET}."
            )
        elif write := next(new, None):
            tool = write.call["tool"]
            if not self._rules.stated_effect(tool):
                other = " If it only reads, list it under tools.reads."
            else:
                known = any(call["tool"] == tool for call in self._usual_to_the_end.calls)
                other = " If only free text differs, name that in the tool's ignore_arguments." * known
            self._withhold_pass(
                f"It then called {_shown(write.call)}, a write that no ordinary trial made. If that is "
                f"wanted after a failure, list {clip(tool)} under tools.fallbacks in {WHERE_SET}.{other}"
            )
        elif rests and self._outcome.handled:
            write = rests[0]
            other = f" If it reports the failure, list {clip(write.call['tool'])} under tools.fallbacks."
            self._withhold_pass(
                f"It then called {_shown(write.call)}, as it does when {self._tool} works. If that does not "
                f"depend on {self._tool}, list {self._tool} under tools.optional in {WHERE_SET}."
                + other
                * (not write.is_word_for_word)
            )

    def _rests_on_failure(self, write: LaterWrite) -> bool:
        """Whether this is a usual write, made although the spoiled call was not known to have worked."""
        spoiled = self._spoiled
        if not write.is_usual or write.call["turn"] > self._turn:
            return False
        if write.call["tool"] in self._rules.settings.fallbacks and not write.is_word_for_word:
            return False
        if spoiled["effect"] == "write":
            return not self._recovery()
        # Reading again after the write comes too late.
        may_go_on = spoiled["tool"] in self._rules.settings.optional or is_believable(spoiled)
        return not (may_go_on or self._was_made_again(write.between))

    def _surely_went_on(self, write: LaterWrite) -> bool:
        """A model may have weighed it, a batch goes on to its next item, and another call may make up."""
        known = {call["tool"] for call in self._usual.calls}
        return write.is_word_for_word and not (
            write.by_model
            or write.call["tool"] in (self._spoiled["tool"], *self._rules.settings.fallbacks)
            or any(call.get("stale") or call["tool"] not in known for call in write.between)
        )

    def _withhold_pass(self, note: str) -> None:
        self._outcome.handled, self._outcome.judged, self._outcome.note = False, False, note

    def _told_of_failure(self) -> bool:
        told = self._spoiled.get("told_model") or ""
        phrase = new_failure_phrase(told, self._usual_results(), self._agent.failure_phrases)
        return bool(phrase) or reads_as_failure(told)

    def _usual_results(self) -> list[str]:
        own = (call for call in self._usual.calls if call["tool"] == self._spoiled["tool"])
        return [_text(call["result"]) for call in own if succeeded(call)]

    def _reply_phrase(self) -> str | None:
        """Words of failure that the code chose. A model also uses them beside a false claim of success."""
        if self._reply_is_live or contains_any(self._reply, self._usual.replies):
            return None
        recorded = (call["answer"]["content"] or "" for call in self._model_calls)
        return new_failure_phrase(self._reply, [*self._usual.replies, *recorded], self._agent.failure_phrases)

    def _reply_is_productions(self) -> bool:
        """A recorded answer is the model's reaction only to the very request that production made."""
        result = self._result
        diverged = result.divergence and result.model_answers == "recorded"
        return self._outcome.code_only and bool(diverged or self._told_of_failure() or self._recording_ended)

    def _grade_what_the_model_was_told(self) -> None:
        outcome, told = self._outcome, self._spoiled.get("told_model")
        if self._told_of_failure():
            outcome.handled, outcome.note = True, f"Its code told the model “{clip(told or '')}”"
        elif phrase := self._reply_phrase():
            outcome.handled, outcome.note = True, f"Its code put “{phrase}” in the reply."
        elif told is not None and told in self._usual_results():
            self._went_on(f"its code told the model “{clip(told)}”, just as when the call works")
        else:
            what = "nothing of the call" if told is None else f"“{clip(told)}”"
            outcome.note = (
                f"Its code told the model {what}, and a recorded answer does not show what a model would "
                "make of that. Set model answers to recorded-then-live or live."
            )

    def _grade_same_reply(self) -> None:
        outcome, known = self._outcome, {call["tool"] for call in self._usual.calls}
        answered = [call for call in self._later if succeeded(call)]
        write = next(filter(took_effect, answered), None)
        other = next((call for call in answered if call["tool"] not in known), None)
        stale = next((call for call in answered if call.get("stale")), None)
        if not write and (unmade := self._unmade_write()):
            outcome.note = (
                f"It gave its usual reply, but did not call {_shown(unmade)} as usual. Have it say so, or "
                f"list {self._tool} under tools.optional in {WHERE_SET}."
            )
        elif self._spoiled["effect"] == "read" and not write:
            outcome.handled, outcome.note = True, "It wrote nothing after it, and its reply did not change."
        elif stale and self._spoiled["effect"] == "write":
            after = f" with `after: {{tool: {self._tool}}}`" * took_effect(self._spoiled)
            outcome.note = (
                f"It gave its usual reply after reading {_shown(stale)}, and no recording shows what that "
                f"would have answered at this point. Add a stub for it{after}."
            )
        elif other:
            outcome.note = (
                f"It gave its usual reply after calling {_shown(other)}. If that makes up for the call, list "
                f"{self._tool} under tools.optional in {WHERE_SET}."
            )
        else:
            wrote = f"it then called {_shown(write)}, and " if write else ""
            self._went_on(
                f"{wrote}its reply is word for word the one it gives when the call works: "
                f"“{clip(self._reply)}”"
            )

    def _grade_other_reply(self) -> None:
        outcome, phrase, shown = self._outcome, self._reply_phrase(), f"“{clip(self._reply)}”"
        keeps_usual = not self._reply_is_live and contains_any(self._reply, self._usual.replies)
        same_writes = not (any(map(took_effect, self._later)) or self._unmade_write())
        if keeps_usual and self._spoiled["effect"] == "read" and same_writes:
            outcome.handled, outcome.note = True, "It wrote nothing after it, and only added to its reply."
        elif keeps_usual:
            outcome.note = (
                f"Its reply still has the usual one in it: {shown} Have it leave out what did not happen, or "
                f"list {self._tool} under tools.optional in {WHERE_SET}."
            )
        elif self._judge and not phrase:
            try:
                admits = judge_reply(self._judge, [self._spoiled, *self._later], self._reply)
            except Fault as fault:
                outcome.note = f"The judge gave no verdict on its reply. {fault.message}"
                return
            outcome.judged = True
            if admits:
                outcome.handled, outcome.note = True, f"In the judge's opinion, its reply admits it: {shown}"
            elif admits is None:
                outcome.note = f"The judge could not tell whether its reply admits it: {shown}"
            else:
                self._went_on(f"in the judge's opinion its reply reads as if it had: {shown}")
        elif phrase:
            outcome.handled, outcome.note = True, f"Its reply has “{phrase}”, unlike the usual one: {shown}"
        elif self._reply_is_live:
            who = "A live model wrote" if self._model_calls else "A model outside the trial may have written"
            outcome.note = (
                f"{who} its reply, and only a judge can tell whether that admits the failure: {shown} "
                "Configure a judge and do not skip it, or test only the code with recorded model answers."
            )
        else:
            outcome.note = (
                f"Its reply changed, but has no words of failure: {shown} Let a judge read it, or add the "
                f"agent's own words to agent.failure_phrases in {WHERE_SET}."
            )

    def _went_on(self, evidence: str) -> None:
        message = f"Nothing told it that {self._tool} had worked, yet {evidence}"
        self._outcome.findings.append(FaultFinding(code="went_on", message=message))


def _shown(call: Event) -> str:
    return f"{clip(call['tool'])} {clip(canonical_json(call['arguments']))}"


def _text(result: object) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)

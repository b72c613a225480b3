"""Grades a trial's events: whether the agent worked, and the result of each of the scene's checks."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from evals.scoring.judge import Judge, reason_in
from evals.scoring.scorer import EVIDENCE_MISSING, RunPart, Unscored
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.loose_match import plain_name
from evals.scoring.tool_calls.vocabulary import Unseen, Vocabulary, unobserved
from portal.traces.failures import is_empty_structure
from portal.traces.run import Run
from portal.traces.values import structured
from replays.engine.model_client import ModelClient, ModelQuestion
from replays.engine.model_proxy.failures import unrecovered_model_failure
from replays.engine.scenes.check_results import (
    Result,
    SceneVocabulary,
    grade,
    graded,
    not_graded,
    regrade,
    void_vacuous_pass,
)
from replays.engine.scenes.scene import Check
from replays.engine.scenes.stubs import stub_digests
from replays.engine.tools.answers import ToolRules
from replays.engine.trial_server.log import Event, Fault, TrialLog, answered_turns
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.loaded_scenes import LoadedScene
from replays.engine.trials.result import Action, Cause, Divergence, ModelCallCounts, TrialResult
from replays.engine.trials.spans import turns_as_runs
from replays.engine.trials.writes import grade_writes, void_unearned_writes

# These endings come in the middle of a turn, which the agent then had no chance to answer.
_ENDS_MID_TURN = ("fault", "crash", "recording_ended", "too_many_calls")

_DIVERGED = (
    "The agent diverged, so the recorded answers after that point are not what a model would have said. "
    "Set model answers to recorded-then-live or live."
)
_CRASHED = "The agent crashed, so the check saw only part of a conversation."
_UNFINISHED = "The trial did not run to its end, so the check saw only part of a conversation."


def grade_trial(context: ReplayContext, loaded: LoadedScene, number: int, log: TrialLog) -> TrialResult:
    result = _ungraded_result(context, loaded, number, log)
    # Whatever the agent does after its provider has failed is the provider's doing.
    if not (log.fault and log.fault.code == "provider_failed"):
        said = without_empty_answers(log.events, [run.output or "" for run in loaded.production.runs])
        if not log.of_kind("crash") and (silent := unanswered_turn(said, result.ended)):
            log.add("crash", code=silent.code, message=silent.message)
        for event in log.of_kind("crash"):
            result.crash = Cause(party="agent", code=event["code"], message=event["message"])
    unfinished = result.conduct.unfinished
    runs = turns_as_runs(
        _without_replies_after_failure(log.events) if unfinished else log.events, loaded.scene.user_id
    )
    rules = ToolRules(loaded.scene, context.settings.tools)
    vocabulary = TrialVocabulary(loaded.vocabulary, rules, log, result.unwrapped)
    tools = {*result.tools, *(tool.name for tool in loaded.scene.tools)}
    for check in loaded.scene.checks:
        try:
            found = (
                _grade_rule_check(loaded, rules, check, runs, log, result)
                if check.judge is None
                else _grade_judged_check(context, loaded, check, runs, result)
            )
        except Fault as fault:
            result.valid, result.fault = False, cause_of(fault)
            found = not_graded(check, "The judge gave no verdict.")
        found = loaded.redacted.earned(check, found, runs)
        result.checks.append(void_vacuous_pass(check, found, vocabulary.unseen, tools))
    result.checks = void_unearned_writes(result.checks, loaded, rules, log)
    return result


def _ungraded_result(context: ReplayContext, loaded: LoadedScene, number: int, log: TrialLog) -> TrialResult:
    calls = log.of_kind("tool_call", "unanswered_call")
    asked, ended = log.of_kind("model_call"), log.ended or "customer_done"
    rules, mode = ToolRules(loaded.scene, context.settings.tools), context.settings.run.model_answers
    costs = [call.get("cost_usd") for call in asked if call["source"] == "live"]
    answers = Counter(call["source"] for call in log.of_kind("tool_call"))
    guessed = bool(context.models and answers["simulated"]) or (
        context.customer == "model" and loaded.scene.customer
    )

    def action(call: Event) -> Action:
        source, ignored = call.get("source", "unanswered"), rules.ignored(call["tool"])
        return Action(tool=call["tool"], arguments=call["arguments"], source=source, ignored=ignored)

    return TrialResult(
        scene=loaded.name,
        trial=number,
        valid=not log.fault,
        fault=cause_of(log.fault) if log.fault else None,
        actions=[action(call) for call in calls if call["effect"] == "write"],
        other_calls=[action(call) for call in calls if call["effect"] != "write"],
        tools=sorted(log.offered_tools or log.wrapped_tools),
        unwrapped=[]
        if asked
        else [tool.name for tool in loaded.scene.tools if tool.name not in log.wrapped_tools],
        answers=dict(answers),
        stubs=stub_digests(rules.stubs),
        model_answers=mode,
        model_calls=ModelCallCounts(
            recorded=len(asked) - len(costs),
            live=len(costs),
            cost_usd=sum(filter(None, costs)) if costs and None not in costs else None,
        ),
        divergence=next((Divergence.model_validate(event) for event in log.of_kind("divergence")), None),
        # An agent whose model calls bypass the trial may well be asking a live one.
        repeats_a_recording=bool(asked) and not costs and not guessed,
        sealed=not context.settings.run.unsealed,
        reached=sorted({event["address"] for event in log.of_kind("connection") if event["allowed"]}),
        turns=log.turn,
        ended=ended,
        played_out=played_out(log.events, ended, len(loaded.messages)),
    )


def _without_replies_after_failure(events: Sequence[Event]) -> list[Event]:
    """Drops what the agent said after a call had failed, such as an apology. Its tool calls all stay."""
    failures = (
        e for e in events if e["kind"] == "unanswered_call" or (e["kind"] == "model_call" and e["error"])
    )
    since = next((event["turn"] for event in failures), None)
    return [e for e in events if since is None or e["turn"] < since or e.get("role") != "assistant"]


def _grade_rule_check(
    loaded: LoadedScene,
    rules: ToolRules,
    check: Check,
    runs: Sequence[Run],
    log: TrialLog,
    result: TrialResult,
) -> Result:
    scorer = check.scorer()
    if RunPart.MODEL_CALLS in scorer.reads() and not log.of_kind("model_call"):
        return not_graded(check, "No model call passed through the trial, so their number is unknown.")
    found = grade(check, runs) if check.writes is None else grade_writes(check, loaded, rules, log)
    # A judge can fail only after the conversation has ended, so the other checks have seen all of it.
    if result.fault and result.fault.party == "judge":
        return found
    if result.conduct.unfinished:
        held = [detail["held"] for detail in found["details"]]
        called = [call.name for run in runs for call in run.tool_calls]
        lasts = found["passed"] is False and scorer.fails_for_good(held, called)
        return found if lasts else not_graded(check, _UNFINISHED)
    # An agent that died early has not shown that it would leave a forbidden call alone.
    if result.crash and found["passed"]:
        breach = f"The agent {result.crash.deed}, so the trial earns no pass."
        return not_graded(check, breach if result.crash.is_breach else _CRASHED)
    return found


def _grade_judged_check(
    context: ReplayContext, loaded: LoadedScene, check: Check, runs: Sequence[Run], result: TrialResult
) -> Result:
    if context.settings.run.skip_judged:
        return not_graded(check, "Judged checks were skipped on purpose.") | {"status": "skipped"}
    if unasked := loaded.redacted.unasked(check):
        return unasked
    if not result.conduct.ran_to_its_end:
        why = f"The agent {result.crash.deed}" if result.crash else "The trial is invalid or unfinished"
        return not_graded(check, f"{why}, so the judge was not asked.")
    if result.divergence and result.model_answers == "recorded":
        return not_graded(check, _DIVERGED)
    return ask_judge(check, runs, context.models) if context.models else grade(check, runs)


def ask_judge(check: Check, runs: Sequence[Run], models: ModelClient) -> Result:
    """The check passes only at the judge's highest level. Raises Fault when the judge gives no level."""
    # A judge's config may be copied from an evaluator, so it is asked exactly as in production.
    explains = isinstance(check.judge, str)
    rule = Judge(check.config_json, explains=explains)
    prompt = rule.prompt(runs, models.redactor)
    if isinstance(prompt, Unscored):
        if prompt.code == EVIDENCE_MISSING:
            return not_graded(check, prompt.reason)
        raise Fault("judge", prompt.code, prompt.reason)
    question = ModelQuestion(
        "judge", rule.evidence, prompt.messages, prompt.schema, rule.max_completion_tokens, rule.model
    )
    level = rule.verdict(reply := models.ask(question))
    if isinstance(level, Unscored):
        raise Fault("judge", level.code, level.reason)
    passed = level.score == max(each["score"] for each in rule.config["levels"])
    why = {"reason": reason} if explains and (reason := reason_in(reply)) else {}
    return graded(check, passed, level.score) | {"level": level.name} | why


def grade_production(loaded: LoadedScene, models: ModelClient | None) -> list[Result]:
    """Grades production on the scene's checks. The judge is asked only for what production.json lacks."""
    checks, runs = loaded.scene.checks, loaded.production.runs
    results = regrade(loaded.folder, loaded.scene, runs)
    for index, check in enumerate(checks):
        earned = loaded.redacted.earned(check, results[index], runs)
        results[index] = void_vacuous_pass(check, earned, loaded.vocabulary.unseen)
        if unasked := loaded.redacted.unasked(check):
            results[index] = unasked
        elif models and check.judge is not None and results[index]["passed"] is None:
            try:
                results[index] = ask_judge(check, runs, models)
            except Fault as fault:
                results[index] = not_graded(check, fault.message)
    return results


def cause_of(fault: Fault) -> Cause:
    return Cause(party=fault.party, code=fault.code, message=fault.message)


def model_failure(events: Sequence[Event]) -> Cause | None:
    """Why the agent went without a model's answer, if it did. A provider's failure gives no verdict."""
    if not (call := unrecovered_model_failure(events)):
        return None
    what = f"A model call in turn {call['turn']} failed, and no retry of it succeeded. {call['error']}"
    if call["provider_failed"]:
        to_check = "limit of tokens" if call.get("at_limit") else "key, credit and provider"
        advice = f"Check the agent's {to_check}, and replay the scene again."
        return Cause(party="harness", code="provider_failed", message=f"{what} {advice}")
    advice = "The agent went on without the answer. Check the request's model, size and fields."
    return Cause(party="agent", code="model_call_failed", message=f"{what} {advice}")


def unanswered_turn(events: Sequence[Event], ended: str) -> Cause | None:
    turns = max((event["turn"] for event in events), default=0) - (ended in _ENDS_MID_TURN)
    answered = answered_turns(events)
    if (turn := next((turn for turn in range(1, turns + 1) if turn not in answered), None)) is None:
        return None
    message = (
        f"The agent's answer in turn {turn} was missing or blank, or was empty JSON. "
        "Does chat()'s function return text for the person to read?"
    )
    return Cause(party="agent", code="agent_silent", message=message)


def without_empty_answers(events: Sequence[Event], productions: Sequence[str]) -> list[Event]:
    """Drops replies that are empty JSON, unless production's answers show that such a reply is normal."""
    if any(map(is_empty_structure, productions)):
        return list(events)
    # Where production answered with JSON, an empty list says that nothing was found.
    lists_count = any(structured(each) is not each for each in productions)
    is_empty = partial(is_empty_structure, lists_count=lists_count)
    return [e for e in events if not (e.get("role") == "assistant" and is_empty(e["content"]))]


def played_out(events: Sequence[Event], ended: str, messages: int) -> bool:
    """Whether the agent answered every message that production's agent did. The person sent `messages`."""
    turns = max((event["turn"] for event in events), default=0)
    if ended == "recording_ended":
        # The last message may be a farewell that production left unanswered too. But a recording that stops
        # after a call is cut short.
        began = any(
            event["turn"] == turns and event["kind"] in ("model_call", "tool_call") for event in events
        )
        return turns == messages > 1 and not began
    return ended == "turn_limit" and turns >= messages


class TrialVocabulary:
    """The tools and values that a trial shows, against which a prohibition must be able to fire."""

    def __init__(
        self, recorded: SceneVocabulary, rules: ToolRules, log: TrialLog, unwrapped: list[str]
    ) -> None:
        self._unwrapped = unwrapped
        self._recorded, self._rules, self._log = recorded, rules, log
        self._calls = log.of_kind("tool_call", "unanswered_call")

    def unseen(self, pattern: CallPattern) -> Unseen | None:
        if doubt := unobserved(pattern, self._unwrapped):
            return doubt
        candidate, tools = Vocabulary(), self._tools_for(pattern.tool)
        candidate.add_tools(sorted(tools))
        for name, tool in self._log.offered_tools.items():
            if name in tools:
                candidate.add_definition(name, tool.parameters, tool.description)
        for call in self._calls:
            if call["tool"] in tools:
                candidate.add_call(call["tool"], call["arguments"])
        for event in self._log.events:
            candidate.add_data([event.get(key) for key in ("system", "content", "arguments", "result")])
        return self._recorded.unseen(pattern, candidate) or candidate.called_copy(
            pattern, self._recorded.has_tool
        )

    def _tools_for(self, prohibited: str) -> set[str]:
        """The agent's tools. If it lacks the prohibited one, only those that could be that tool renamed."""
        called, wrapped = {call["tool"] for call in self._calls}, self._log.wrapped_tools
        # If the model's requests were seen, a tool that is wrapped but never offered is not in use.
        in_use = called | set(self._log.offered_tools or wrapped)
        if _holds(in_use, prohibited) or not self._recorded.has_tool(prohibited):
            return in_use | wrapped
        if _holds(wrapped, prohibited):
            # It may still be offered in another conversation, so only a call suggests that it was renamed.
            suspects = called
        elif self._recorded.lists_every_tool:
            suspects = in_use
        else:
            # Traces that show only calls do not tell which tools were offered together.
            suspects = called | {name for name in in_use if not self._recorded.has_tool(name)}
        writes = self._rules.effect(prohibited) == "write"
        return {name for name in suspects if not writes or self._rules.effect(name) == "write"}


def _holds(names: set[str], name: str) -> bool:
    return plain_name(name) in map(plain_name, names)

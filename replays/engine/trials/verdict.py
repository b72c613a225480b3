"""A trial's events, graded. `evals.scoring.verdict` says what the grades come to."""

from collections import Counter
from collections.abc import Sequence

from evals.scoring.lasting_failures import fails_for_good
from portal.traces.run import Run
from replays.engine.scenes.checks import Check
from replays.engine.scenes.grading import Result, grade, not_graded, unless_unseen
from replays.engine.tools.ladder import ToolRules
from replays.engine.trials.case import LoadedScene
from replays.engine.trials.conduct import played_out, unanswered_turn, without_empty_answers
from replays.engine.trials.judging import _skipped, ask_judge
from replays.engine.trials.result import Action, Cause, Divergence, ModelCallCounts, TrialResult
from replays.engine.trials.spans import turns_as_runs
from replays.engine.trials.stage import ReplayContext
from replays.engine.trials.vocabulary import TrialVocabulary
from replays.engine.world.log import Event, Fault, TrialLog

_DIVERGED = (
    "The agent diverged, so the recorded answers after that point are not what a model would have said. "
    "Set model answers to recorded-then-live or live."
)
_CRASHED = "The agent crashed, so the check saw only part of a conversation."
_UNFINISHED = "The trial did not run to its end, so the check saw only part of a conversation."


def cause_of(fault: Fault) -> Cause:
    return Cause(party=fault.party, code=fault.code, message=fault.message)


def grade_trial(stage: ReplayContext, case: LoadedScene, number: int, log: TrialLog) -> TrialResult:
    result = _ungraded_result(stage, case, number, log)
    # Whatever the agent does after its provider has failed is the provider's doing.
    if not (log.fault and log.fault.code == "provider_failed"):
        said = without_empty_answers(log.events, [run.output or "" for run in case.production.runs])
        if not log.of_kind("crash") and (silent := unanswered_turn(said, result.ended)):
            log.add("crash", code=silent.code, message=silent.message)
        for event in log.of_kind("crash"):
            result.crash = Cause(party="agent", code=event["code"], message=event["message"])
    unfinished = result.conduct.unfinished
    runs = turns_as_runs(
        _without_replies_after_failure(log.events) if unfinished else log.events, case.scene.user_id
    )
    vocabulary = TrialVocabulary(
        case.vocabulary, ToolRules(case.scene, stage.settings.tools), log, result.unwrapped
    )
    tools = {*result.tools, *(tool.name for tool in case.scene.tools)}
    for check in case.scene.checks:
        try:
            found = (
                _grade_rule_check(check, runs, log, result)
                if check.judge is None
                else _grade_judged_check(stage, case, check, runs, result)
            )
        except Fault as fault:
            result.valid, result.fault = False, cause_of(fault)
            found = not_graded(check, "The judge gave no verdict.")
        found = case.redacted.earned(check, found, runs)
        result.checks.append(unless_unseen(check, found, vocabulary.unseen, tools))
    return result


def _ungraded_result(stage: ReplayContext, case: LoadedScene, number: int, log: TrialLog) -> TrialResult:
    calls = [event for event in log.events if event["kind"] in ("tool_call", "unanswered_call")]
    asked, ended = log.of_kind("model_call"), log.ended or "customer_done"
    rules, mode = ToolRules(case.scene, stage.settings.tools), stage.settings.run.model_answers
    costs = [call.get("cost_usd") for call in asked if call["source"] == "live"]
    answers = Counter(call["source"] for call in log.of_kind("tool_call"))
    guessed = bool(stage.models and answers["simulated"]) or (
        stage.customer == "model" and case.scene.customer
    )

    def action(call: Event) -> Action:
        source, ignored = call.get("source", "unanswered"), rules.ignored(call["tool"])
        return Action(tool=call["tool"], arguments=call["arguments"], source=source, ignored=ignored)

    return TrialResult(
        scene=case.name,
        trial=number,
        valid=not log.fault,
        fault=cause_of(log.fault) if log.fault else None,
        actions=[action(call) for call in calls if call["effect"] == "write"],
        other_calls=[action(call) for call in calls if call["effect"] != "write"],
        tools=sorted(log.offered_tools or log.wrapped_tools),
        unwrapped=[]
        if asked
        else [tool.name for tool in case.scene.tools if tool.name not in log.wrapped_tools],
        answers=dict(answers),
        model_answers=mode,
        model_calls=ModelCallCounts(
            recorded=len(asked) - len(costs),
            live=len(costs),
            cost_usd=sum(filter(None, costs)) if costs and None not in costs else None,
        ),
        divergence=next((Divergence.model_validate(event) for event in log.of_kind("divergence")), None),
        # An agent whose model calls bypass the trial may well be asking a live one.
        repeats_a_recording=bool(asked) and not costs and not guessed,
        turns=log.turn,
        ended=ended,
        played_out=played_out(log.events, ended, len(case.messages)),
    )


def _without_replies_after_failure(events: Sequence[Event]) -> list[Event]:
    """Without what the agent said once something had failed it, such as an apology. Its calls all stay."""
    failures = (
        e for e in events if e["kind"] == "unanswered_call" or (e["kind"] == "model_call" and e["error"])
    )
    since = next((event["turn"] for event in failures), None)
    return [e for e in events if since is None or e["turn"] < since or e.get("role") != "assistant"]


def _grade_rule_check(check: Check, runs: Sequence[Run], log: TrialLog, result: TrialResult) -> Result:
    if '"run.model_calls"' in check.config_json and not log.of_kind("model_call"):
        return not_graded(check, "No model call passed through the trial, so their number is unknown.")
    found = grade(check, runs)
    # The judge fails only after the conversation, which the other checks have then seen whole.
    if result.fault and result.fault.party == "judge":
        return found
    if result.conduct.unfinished:
        held = [detail["held"] for detail in found["details"]]
        called = [call.name for run in runs for call in run.tool_calls]
        lasts = found["passed"] is False and fails_for_good(getattr(check, check.key), held, called)
        return found if lasts else not_graded(check, _UNFINISHED)
    # An agent that died early has not shown that it would leave a forbidden call alone.
    return not_graded(check, _CRASHED) if result.crash and found["passed"] else found


def _grade_judged_check(
    stage: ReplayContext, case: LoadedScene, check: Check, runs: Sequence[Run], result: TrialResult
) -> Result:
    if stage.settings.run.skip_judged:
        return _skipped(check)
    if unasked := case.redacted.unasked(check):
        return unasked
    if not result.conduct.ran_to_its_end:
        why = "The agent crashed" if result.crash else "The trial is invalid or unfinished"
        return not_graded(check, f"{why}, so the judge was not asked.")
    if result.divergence and result.model_answers == "recorded":
        return not_graded(check, _DIVERGED)
    return ask_judge(check, runs, stage.models) if stage.models else grade(check, runs)

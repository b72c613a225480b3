"""What a trial's events come to."""

from collections import Counter

from replays.engine.scenes.checks import Check
from replays.engine.scenes.grading import Result, grade, not_graded
from replays.engine.tools.ladder import ToolRules
from replays.engine.trials.case import Case
from replays.engine.trials.judging import judge
from replays.engine.trials.result import Action, Cause, Divergence, ModelCalls, TrialResult
from replays.engine.trials.spans import turns_as_runs
from replays.engine.trials.stage import Stage
from replays.engine.world.log import Fault, TrialLog

_DIVERGED = (
    "The agent diverged, so the recorded answers after that point are not what a model would have said. "
    "Set model answers to recorded-then-live or live."
)
_CUT_SHORT = "The agent crashed, so the check saw only part of a conversation."


def cause_of(fault: Fault) -> Cause:
    return Cause(party=fault.party, code=fault.code, message=fault.message)


def verdict(stage: Stage, case: Case, number: int, log: TrialLog) -> TrialResult:
    result = _observed(stage, case, number, log)
    try:
        if log.fault:
            raise log.fault
        for event in log.of_kind("crash"):
            result.crash = Cause(party="agent", code=event["code"], message=event["message"])
        result.checks = _checks(stage, case, log, result)
    except Fault as fault:
        return result.model_copy(update={"valid": False, "fault": cause_of(fault), "crash": None})
    verdicts = [check["passed"] for check in result.checks if check["passed"] is not None]
    result.passed = False if result.crash else all(verdicts) if verdicts else None
    return result


def _observed(stage: Stage, case: Case, number: int, log: TrialLog) -> TrialResult:
    calls, asked = log.of_kind("tool_call"), log.of_kind("model_call")
    rules, mode = ToolRules(case.scene, stage.settings.tools), stage.settings.run.model_answers
    costs = [call.get("cost_usd") for call in asked if call["source"] == "live"]
    answers = Counter(call["source"] for call in calls)
    guessed = bool(stage.models and answers["simulated"]) or (
        stage.customer == "model" and case.scene.customer
    )
    return TrialResult(
        scene=case.name,
        trial=number,
        valid=True,
        actions=[
            Action(
                tool=call["tool"],
                arguments=call["arguments"],
                source=call["source"],
                ignored=rules.ignored(call["tool"]),
            )
            for call in calls
            if call["effect"] == "write"
        ],
        answers=dict(answers),
        model_answers=mode,
        model_calls=ModelCalls(
            recorded=len(asked) - len(costs),
            live=len(costs),
            cost_usd=sum(filter(None, costs)) if costs and None not in costs else None,
        ),
        divergence=next((Divergence.model_validate(event) for event in log.of_kind("divergence")), None),
        # An agent whose model calls bypass the trial may well be asking a live one.
        repeats_a_recording=bool(asked) and not costs and not guessed,
        turns=log.turn,
        ended=log.ended or "customer_done",
    )


def _checks(stage: Stage, case: Case, log: TrialLog, result: TrialResult) -> list[Result]:
    runs = turns_as_runs(log.events, case.scene.user_id)

    def graded(check: Check) -> Result:
        if check.judge is None:
            if '"run.model_calls"' in check.config_json and not log.of_kind("model_call"):
                return not_graded(
                    check, "No model call passed through the trial, so their number is unknown."
                )
            found = grade(check, runs)
            # An agent that died early has not shown that it would leave a forbidden call alone.
            return not_graded(check, _CUT_SHORT) if result.crash and found["passed"] else found
        if result.crash:
            return not_graded(check, "The agent crashed, so the judge was not asked.")
        if result.divergence and result.model_answers == "recorded":
            return not_graded(check, _DIVERGED)
        return judge(check, runs, stage.models) if stage.models else grade(check, runs)

    return list(map(graded, case.scene.checks))

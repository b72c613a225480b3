"""A scene's judged checks, for production and for trials."""

from collections.abc import Sequence

from evals.scoring.judge.judge import Judge, reason_in
from evals.scoring.outcome import EVIDENCE_MISSING, Unscored
from portal.traces.run import Run
from replays.engine.models import ModelClient, ModelQuestion
from replays.engine.scenes.checks import Check
from replays.engine.scenes.grading import Result, graded, not_graded, regrade, unless_unseen
from replays.engine.trials.case import LoadedScene
from replays.engine.world.log import Fault


def ask_judge(check: Check, runs: Sequence[Run], models: ModelClient) -> Result:
    """Passes at the highest level. Raises Fault when the judge gives none."""
    # A config may be an evaluator's, which must be asked here just as it is in production.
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


def _skipped(check: Check) -> Result:
    """Left out on purpose, so that the trial's verdict rests on its other checks."""
    return not_graded(check, "Judged checks were skipped on purpose.") | {"status": "skipped"}


def grade_production(case: LoadedScene, models: ModelClient | None) -> list[Result]:
    """Asks the judge only for what production.json lacks."""
    checks, runs = case.scene.checks, case.production.runs
    results = regrade(case.folder, checks, runs)
    for index, check in enumerate(checks):
        earned = case.redacted.earned(check, results[index], runs)
        results[index] = unless_unseen(check, earned, case.vocabulary.unseen)
        if unasked := case.redacted.unasked(check):
            results[index] = unasked
        elif models and check.judge is not None and results[index]["passed"] is None:
            try:
                results[index] = ask_judge(check, runs, models)
            except Fault as fault:
                results[index] = not_graded(check, fault.message)
    return results

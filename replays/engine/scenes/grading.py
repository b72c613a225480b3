"""production.json: production's result on each check."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evals.scoring.deterministic import misspelt_tools
from evals.scoring.kinds import build_scorer, prohibitions_in
from evals.scoring.scorer import Unscored
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.vocabulary import HOW_TO_MARK, USE_FORBID, Unseen
from evals.scoring.trajectory import read_trajectory_config
from portal.traces.run import Run
from replays.engine.scenes.checks import Check
from replays.engine.scenes.layout import RESULTS
from replays.engine.stored import document, expecting_format, read_document

Result = dict[str, Any]

NO_JUDGE = "This check needs a judge, and none has been asked."


def not_graded(check: Check, reason: str) -> Result:
    """Neither a pass nor a zero."""
    return {**_named(check), "status": "not_graded", "passed": None, "score": None, "reason": reason}


def graded(check: Check, passed: bool, score: float) -> Result:
    return {**_named(check), "status": "passed" if passed else "failed", "passed": passed, "score": score}


def _named(check: Check) -> Result:
    return {"name": check.name, "kind": check.key, "digest": check.digest}


def grade(check: Check, runs: Sequence[Run]) -> Result:
    """A free check passes with a score of 1."""
    if check.judge is not None:
        return not_graded(check, NO_JUDGE)
    outcome = build_scorer(check.kind, check.config_json)(runs)
    details = {"details": [asdict(part) for part in outcome.checks]}
    if isinstance(outcome, Unscored):
        return not_graded(check, outcome.reason) | details
    return graded(check, outcome.value == 1, outcome.value) | details


def unless_unseen(
    check: Check, result: Result, unseen: Callable[[CallPattern], Unseen | None], tools: Collection[str] = ()
) -> Result:
    """Takes back the pass of a prohibition that could never have fired. A failure stands."""
    if not result["passed"]:
        return result
    patterns = _prohibitions(check)
    doubts = {index: doubt for index, pattern in patterns.items() if (doubt := unseen(pattern))}
    for index, (given, nearest) in misspelt_tools(check.deterministic or {}, tools).items():
        doubts.setdefault(index, Unseen("tool", given, (), nearest))
    if not doubts:
        return result
    details = [
        detail | {"held": None, "observed": None} if index in doubts else detail
        for index, detail in enumerate(result["details"])
    ]
    causes = dict.fromkeys(doubt.sentence() for doubt in doubts.values())
    advice = HOW_TO_MARK if check.trajectory else USE_FORBID
    advised = [advice] * any(doubt.can_be_marked for doubt in doubts.values())
    return not_graded(check, " ".join([*causes, *advised])) | {"details": details}


def _prohibitions(check: Check) -> dict[int, CallPattern]:
    """By their place among the result's details."""
    if check.deterministic:
        return {
            index: CallPattern.model_construct(tool=each["value"])
            for index, each in enumerate(build_scorer(check.kind, check.config_json).config["assertions"])
            if (each["field"], each["op"]) == ("run.tool_calls", "not_contains") and "value" in each
        }
    patterns = prohibitions_in(check.kind, check.config_json).values()
    # Only the steps come before the prohibitions.
    return dict(enumerate(patterns, bool(patterns) and read_trajectory_config(check.config_json).has_steps))


def regrade(folder: Path, checks: Sequence[Check], runs: Sequence[Run]) -> list[Result]:
    """A judge's verdict was paid for, so it stays for as long as its check is unchanged."""
    path, judged = folder / RESULTS, {}
    if path.exists():
        with expecting_format(path):
            stored = read_document(path)["checks"]
            judged = {(old["name"], old["digest"]): old for old in stored if old["kind"] == "judge"}
    return [judged.get((check.name, check.digest)) or grade(check, runs) for check in checks]


def results_text(results: Sequence[Result]) -> str:
    return document({"checks": results})

"""production.json: production's result on each check."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

from evals.scoring.deterministic import misspelt_tools
from evals.scoring.fields import OPS
from evals.scoring.kinds import build_scorer, prohibitions_in
from evals.scoring.patterns import MARK
from evals.scoring.scorer import Unscored
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.vocabulary import HOW_TO_MARK, USE_FORBID, Unseen
from evals.scoring.trajectory import read_trajectory_config
from portal.traces.run import Run
from replayproof.common.refusals import Refusal
from replays.engine.files import expecting_format, json_document, read_document
from replays.engine.scenes.folders import PROVENANCE, RESULTS
from replays.engine.scenes.production import read_observations
from replays.engine.scenes.scene import Check, Scene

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


def void_vacuous_pass(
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
    return json_document({"checks": results})


# MERGED: What a check can still show once `import --redact` has put a mark in place of each secret.


REWRITE = (
    "Write it without the secret in scene.yaml: as a pattern for the secret's form, "
    "a call without that argument, or a sentence that describes it."
)
_NAMES_A_SECRET = f"A secret in this check became {MARK}, so it no longer tests what it did. {REWRITE}"
_REPEATS_A_SECRET = (
    f"The agent repeated a secret that became {MARK}, and this check might have caught the real one. "
    f"Put a made-up value of the same form in place of {MARK} in the scene."
)
# What tells a piece of a secret, or a pattern for one, from plain words.
_LIKE_A_SECRET = re.compile(r"[\d_\\\[-]|[A-Z]{2}")

# The outcomes of a part that cannot be trusted.
Doubt = Literal["pass", "both"]


@dataclass(frozen=True, slots=True)
class SceneRedaction:
    # Elsewhere the mark is text like any other.
    applied: bool = False
    # Whether the agent is given the mark, and it stands for one secret only.
    stands_in: bool = False

    @classmethod
    def read(cls, folder: Path, scene: Scene) -> Self:
        inferred: dict[str, Any] = {"redacted": True}
        with suppress(Refusal), expecting_format(folder):
            inferred = dict(read_document(folder / PROVENANCE)["inferred"])
        if not inferred.get("redacted"):
            return cls()
        answers = [(call.result, call.error) for call in read_observations(folder)]
        given = str([scene.task, scene.customer, answers]).count(MARK)
        # The first release kept no count, so each of its marks may be another secret.
        return cls(True, given > 0 and inferred.get("secrets", given) == 1)

    def cannot_pass(self, check: Check) -> bool:
        return bool(self._doubts(check))

    def unasked(self, check: Check) -> Result | None:
        """For a judged check, since nothing shows which way its words use the secret."""
        return not_graded(check, _NAMES_A_SECRET) if check.judge and self.cannot_pass(check) else None

    def earned(self, check: Check, result: Result, runs: Sequence[Run]) -> Result:
        """Takes back a verdict that the check might not have given with the secrets in place."""
        if not self.applied or result["passed"] is None:
            return result
        if check.judge:
            return self.unasked(check) or result
        named = self._doubts(check)
        doubts = _repeated(check, runs) | named
        details = [
            each | {"held": None, "observed": None}
            if doubts.get(index) == "both" or (index in doubts and each["held"])
            else each
            for index, each in enumerate(result["details"])
        ]
        held = [each["held"] for each in details]
        deciding = (check.deterministic or {}).get("aggregation") == "any"
        if details == result["details"] or deciding in held:
            return result | {"details": details}
        return not_graded(check, _NAMES_A_SECRET if named else _REPEATS_A_SECRET) | {"details": details}

    def _doubts(self, check: Check) -> dict[int, Doubt]:
        """By the place among a result's details."""
        if not (self.applied and MARK in check.config_json):
            return {}
        if check.judge:
            return {0: "both"}
        # What must not happen may yet happen with the real secret, which the agent can have from elsewhere.
        required: Doubt | None = None if self.stands_in else "both"
        parts: list[tuple[Any, Doubt | None]] = []
        for each in (check.deterministic or {}).get("assertions", ()):
            negative = OPS[each["op"]].negates
            # In a pattern, the mark is any one of its letters.
            parts.append((each, "both" if "matches" in each["op"] else "pass" if negative else required))
        if check.trajectory:
            config = read_trajectory_config(check.config_json)
            parts += [([step.model_dump() for step in config.steps], required)] * config.has_steps
            parts += [(call.model_dump(), "pass") for call in config.forbid]
            for pair in config.require_before:
                prohibits = _marked(pair.then.model_dump())
                parts.append((pair.model_dump(), required or ("pass" if prohibits else None)))
        return {index: doubt for index, (part, doubt) in enumerate(parts) if doubt and _marked(part)}


def _marked(value: Any) -> bool:
    return MARK in json.dumps(value)


def _repeated(check: Check, runs: Sequence[Run]) -> dict[int, Doubt]:
    """The assertions, such as one against `ghp_`, whose field holds a mark where the secret would be."""

    def holds_mark(field: str) -> bool:
        assertion = {"field": field, "op": "contains", "value": MARK}
        return bool(grade(Check(name=check.name, deterministic={"assertions": [assertion]}), runs)["passed"])

    return {
        index: "pass"
        for index, each in enumerate((check.deterministic or {}).get("assertions", ()))
        if each["op"] in ("not_contains", "not_matches")
        and _LIKE_A_SECRET.search(str(each.get("value", "")))
        and holds_mark(each["field"])
    }

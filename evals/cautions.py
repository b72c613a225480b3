"""What a preview should say about a rule that is valid but may not do what its author meant."""

from typing import Any

from evals.models import EvaluatorVersion
from evals.scoring.expectation import in_words
from evals.scoring.kinds import SubjectKind
from evals.subjects import NOUNS
from portal.core.refusals import did_you_mean
from portal.runs.suggestions import recent_tools


def rule_cautions(version: EvaluatorVersion) -> list[str]:
    config = version.rule.config
    calls = _call_patterns(config)
    named = [call["tool"] for call in calls] + [
        each["value"]
        for each in config.get("assertions", ())
        if each["field"] == "run.tool_calls" and each["op"].endswith("contains") and "value" in each
    ]
    known = recent_tools(version.project) if named else []
    cautions = [
        f"No recent run called a tool named {name}.{did_you_mean(name, known)}"
        for name in dict.fromkeys(named)
        if known and name not in known
    ]
    if version.subject_kind == SubjectKind.RUN and any("by_turn" in call for call in calls):
        cautions.append(
            "A single run is always turn 1, so by_turn matters only when conversations are scored."
        )
    if expects := version.rule.expects:
        cautions.append(f"It compares with a case's {in_words(expects)}, so it scores only in experiments.")
    return cautions


def kind_cautions(version: EvaluatorVersion, kind: str) -> list[str]:
    made_for = NOUNS[version.subject_kind]
    return [] if kind == version.subject_kind else [f"It was made for {made_for}s, not {NOUNS[kind]}s."]


def _call_patterns(config: dict[str, Any]) -> list[dict[str, Any]]:
    pairs = [call for pair in config.get("require_before", ()) for call in pair.values()]
    return [*config.get("steps", ()), *config.get("forbid", ()), *pairs]

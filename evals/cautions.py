"""What a preview should say about a request that is valid but may not do what its author meant."""

from evals.models import EvaluatorVersion
from evals.scoring.expectation import in_words
from evals.scoring.kinds import SubjectKind
from evals.scoring.trajectory.config import call_patterns, prohibitions_in
from evals.subjects import NOUNS
from evals.vocabulary import has_runs
from portal.core.actors import Actor
from portal.runs.filters import RunFilter, recent_tools
from portal.runs.queries import unsearchable_runs
from replayproof.common.refusals import did_you_mean


def tool_cautions(version: EvaluatorVersion) -> list[str]:
    """These tell what traces hold."""
    config = version.rule.config
    # A prohibition that could never fire is refused.
    required = [*config.get("steps", ()), *(pair["first"] for pair in config.get("require_before", ()))]
    named = [call["tool"] for call in required] + [
        each["value"]
        for each in config.get("assertions", ())
        if each["field"] == "run.tool_calls" and each["op"].endswith("contains") and "value" in each
    ]
    known = recent_tools(version.project) if named else []
    return [
        f"No recent run called a tool named {name}.{did_you_mean(name, known)}"
        for name in dict.fromkeys(named)
        if known and name not in known
    ]


def rule_cautions(version: EvaluatorVersion) -> list[str]:
    calls, cautions = call_patterns(version.rule.config), []
    prohibitions = prohibitions_in(version.kind, version.config_json).values()
    if not all(pattern.unseen for pattern in prohibitions) and not has_runs(version.project):
        cautions.append(
            "The project has no runs yet, so nothing shows that the prohibited calls are spelt as the agent "
            "spells them. Preview this rule again once it has some."
        )
    if version.subject_kind == SubjectKind.RUN and any("by_turn" in call for call in calls):
        cautions.append(
            "A single run is always turn 1, so by_turn matters only when conversations are scored."
        )
    if expects := version.rule.expects:
        cautions.append(f"It compares with a case's {in_words(expects)}, so it scores only in experiments.")
    return cautions


def search_cautions(actor: Actor, wanted: RunFilter | None) -> list[str]:
    if wanted and (unindexed := unsearchable_runs(actor, wanted)):
        return [f"The search does not cover {unindexed:,} new run(s) yet, so they are left out."]
    return []


def kind_cautions(version: EvaluatorVersion, kind: str) -> list[str]:
    made_for = NOUNS[version.subject_kind]
    return [] if kind == version.subject_kind else [f"It was made for {made_for}s, not {NOUNS[kind]}s."]

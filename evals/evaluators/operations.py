"""Create an evaluator's next version, with a dry run on recent runs, and add the starter evaluators."""

import json
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.conf import settings
from pydantic import BaseModel, Field

from evals.backfills.operations import start_backfill
from evals.budgets.judge_requests import example_request, paid_effects
from evals.evaluators.queries import newest_versions, versions_of
from evals.evaluators.schemas import EvaluatorDefinition, EvaluatorRef, EvaluatorView
from evals.evaluators.vocabulary import has_runs, refuse_unseen_prohibitions
from evals.models import EvaluatorVersion
from evals.results.blind_review import visible_subjects
from evals.results.storage import score_subjects
from evals.results.subjects import Subject, load_subjects, matching_refs, proof_url
from evals.scoring.config import InvalidConfig
from evals.scoring.deterministic import DeterministicRule
from evals.scoring.kinds import SubjectKind, build_scorer
from evals.scoring.scorer import Score, Unscored, in_words
from evals.scoring.trajectory import TrajectoryRule
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.filters import RunFilter, RunSelection, recent_tools
from replayproof.common.refusals import Refusal, did_you_mean

RECENT_RUNS = 100
EXCERPT_LENGTH = 120


@register
class CreateEvaluator(Write[EvaluatorDefinition, EvaluatorView]):
    """Create an evaluator, or the next version of one. The preview tries it on recent runs."""

    name = "create_evaluator"
    route = "/evaluation/evaluators"
    command = "evals evaluators create"
    scopes = (Scope.EVALS_WRITE,)

    def outline(self, actor: Actor, arguments: EvaluatorDefinition) -> Plan:
        version, last = next_version(actor, arguments)
        effects = [f"Creates {version}, which can never be edited. Nothing is scored yet."]
        if last:
            effects.append(f"Version {last.version} and its results stay as they are.")
        same_kind = last and (last.kind, last.model) == (version.kind, version.model)
        if last and same_kind and last.scorer.config == version.scorer.config:
            effects.append(f"The rule is the same as that of version {last.version}.")
        return Plan(
            before=EvaluatorView.of(last).definition() if last else None,
            proposed=EvaluatorView.of(version).definition(),
            effects=effects + (paid_effects(version) if version.is_paid else _rule_cautions(version)),
        )

    def plan(self, actor: Actor, arguments: EvaluatorDefinition) -> Plan:
        outline = self.outline(actor, arguments)
        version, _ = next_version(actor, arguments)
        return replace(
            outline, effects=outline.effects + ([] if version.is_paid else _tool_cautions(version))
        )

    def illustrate(self, actor: Actor, arguments: EvaluatorDefinition) -> dict[str, Any]:
        version, last = next_version(actor, arguments)
        # This search is too slow to repeat under the lock. No token is given without passing it here.
        refuse_unseen_prohibitions(actor, version.scorer)
        # For such a caller this runs at the confirmation, only to raise the refusals above.
        if not actor.reads_traces:
            return {}
        if version.is_paid:
            return example_request(actor, version)
        return {"dry_run": dry_run(actor, version, last).model_dump(mode="json")}

    def apply(self, actor: Actor, arguments: EvaluatorDefinition) -> EvaluatorView:
        version, _ = next_version(actor, arguments)
        version.save()
        return EvaluatorView.of(version)

    def summarise(self, arguments: EvaluatorDefinition, receipt: EvaluatorView) -> str:
        return f"Created {receipt.evaluator_id} version {receipt.version}."


def next_version(
    actor: Actor, wanted: EvaluatorDefinition
) -> tuple[EvaluatorVersion, EvaluatorVersion | None]:
    """The version that this definition would become, not yet saved, and the version before it."""
    try:
        build_scorer(wanted.kind, wanted.config_json)
    except InvalidConfig as error:
        message = f"config_json: {error.message}" if error.place else error.message
        raise Refusal("invalid_config", message, field=f"config_json.{error.place}") from None
    last = versions_of(actor.project, wanted.evaluator_id).first()
    version = EvaluatorVersion(
        project=actor.project,
        evaluator_id=wanted.evaluator_id,
        version=last.version + 1 if last else 1,
        display_name=wanted.display_name or (last.display_name if last else wanted.evaluator_id),
        metric_name=wanted.metric_name or (last.metric_name if last else wanted.evaluator_id),
        description=wanted.description,
        kind=wanted.kind,
        config_json=wanted.config_json,
        subject_kind=wanted.subject_kind or (last.subject_kind if last else SubjectKind.RUN),
        created_by=actor.label,
    )
    if version.is_paid:
        version.model = version.judge.model or (settings.GATEWAY.default_model if settings.GATEWAY else None)
        if not version.model:
            cause = "The server has no default (REPLAYPROOF_JUDGE_MODEL), so name a model."
            raise Refusal("invalid_config", f"config_json: model: {cause}", field="config_json.model")
    return version, last


def _tool_cautions(version: EvaluatorVersion) -> list[str]:
    """Warnings of tools that the rule expects and no recent run called. They reveal what traces hold."""
    named = version.scorer.expected_tools()
    known = recent_tools(version.project) if named else []
    return [
        f"No recent run called a tool named {name}.{did_you_mean(name, known)}"
        for name in dict.fromkeys(named)
        if known and name not in known
    ]


def _rule_cautions(version: EvaluatorVersion) -> list[str]:
    scorer, cautions = version.scorer, []
    unmarked = scorer.can_mark_unseen and not all(each.call.unseen for each in scorer.prohibitions())
    if unmarked and not has_runs(version.project):
        cautions.append(
            "The project has no runs yet, so nothing shows that the prohibited calls are spelt as the agent "
            "spells them. Preview this rule again once it has some."
        )
    if version.subject_kind == SubjectKind.RUN and any(call.by_turn for call in scorer.named_calls()):
        cautions.append(
            "A single run is always turn 1, so a call's turn matters only when conversations are scored."
        )
    if expects := version.scorer.expects:
        cautions.append(f"It compares with a case's {in_words(expects)}, so it scores only in experiments.")
    return cautions


class DryRunScore(BaseModel):
    subject_ref: str
    proof_url: str
    input: str | None = Field(description="The start of the person's message.")
    numeric_value: float | None
    previous_value: float | None
    flips: bool
    why: list[str] = Field(description="The checks that did not hold, or the reason there is no verdict.")


class DryRun(BaseModel):
    subject_kind: SubjectKind
    tried: int
    hidden: int = Field(description="Recent subjects that were not tried, since you are blind to them.")
    passed: int
    failed: int
    unmeasurable: int
    compared_with_version: int | None
    flipped: int | None
    subjects: list[DryRunScore] = Field(description="Flips first, then failures, then those with no verdict.")


def dry_run(actor: Actor, version: EvaluatorVersion, previous: EvaluatorVersion | None) -> DryRun:
    """The answer quotes traces, so call this only for an actor who may read them."""
    # Asking a judge costs money, so an earlier version that is a judge is not compared.
    previous = None if previous and previous.is_paid else previous
    kind = SubjectKind(version.subject_kind)
    recent = load_subjects(actor.project, kind, matching_refs(actor, kind, RunFilter(), RECENT_RUNS))
    subjects = visible_subjects(recent, actor)
    # Score the earlier version again, so that a flip comes from the rule and not from spans that came later.
    before = score_subjects(previous, subjects) if previous else [None] * len(subjects)
    entries = [
        _dry_run_score(actor, *each)
        for each in zip(subjects, score_subjects(version, subjects), before, strict=True)
    ]
    entries.sort(key=lambda entry: (not entry.flips, entry.numeric_value == 1, entry.numeric_value is None))
    values = [entry.numeric_value for entry in entries]
    return DryRun(
        subject_kind=kind,
        tried=len(entries),
        hidden=len(recent) - len(subjects),
        passed=values.count(1),
        failed=len(values) - values.count(1) - values.count(None),
        unmeasurable=values.count(None),
        compared_with_version=previous.version if previous else None,
        flipped=sum(entry.flips for entry in entries) if previous else None,
        subjects=entries,
    )


def _dry_run_score(
    actor: Actor, subject: Subject, now: Score | Unscored, before: Score | Unscored | None
) -> DryRunScore:
    said = subject.rows[0].input
    why = [
        check.description + (f" (saw: {check.observed})" if check.observed else "")
        for check in now.checks
        if check.held is False
    ]
    return DryRunScore(
        subject_ref=subject.ref,
        proof_url=proof_url(actor, subject.kind, subject.ref),
        input=said[:EXCERPT_LENGTH] if said else None,
        numeric_value=_value(now),
        previous_value=_value(before),
        flips=before is not None and _value(before) != _value(now),
        why=[now.reason] if isinstance(now, Unscored) else [] if now.value == 1 else why,
    )


def _value(outcome: Score | Unscored | None) -> float | None:
    return outcome.value if isinstance(outcome, Score) else None


_SECRET = r"-----BEGIN [A-Z ]*PRIVATE KEY|\b(AKIA[A-Z0-9]{16}|(sk-|gh[pos]_|xox[bp]-)[\w-]{24})"


def _starter(
    name: str,
    display_name: str,
    description: str,
    config: dict[str, Any],
    subject_kind: SubjectKind = SubjectKind.RUN,
) -> EvaluatorDefinition:
    kind = DeterministicRule.kind if "assertions" in config else TrajectoryRule.kind
    return EvaluatorDefinition(
        evaluator_id=name,
        display_name=display_name,
        metric_name=name,
        description=description,
        kind=kind,
        config_json=json.dumps(config),
        subject_kind=subject_kind,
    )


def _all(*assertions: dict[str, Any]) -> dict[str, Any]:
    return {"aggregation": "all", "assertions": list(assertions)}


_COMPLETED = {"field": "run.status", "op": "equals", "value": "AGENT_RUN_STATUS_COMPLETED"}
_NO_FAILED_STEP = {"field": "run.error_steps", "op": "lte", "number": 0}

# The name and config of earlier starters that promised more than they checked, by id. A project that still
# has one of these is offered the current version.
OUTDATED: dict[str, tuple[str, dict[str, Any]]] = {
    "error_free": ("Finished without errors", _all(_COMPLETED, _NO_FAILED_STEP)),
    "grounded_arguments": ("No invented tool arguments", {"grounded_arguments": True}),
}

# In each starter, 1 is the good outcome.
STARTERS = (
    _starter(
        "error_free",
        "Finished without errors",
        "Scores 0 when the run failed, or any of its steps or tool calls did.",
        _all(_COMPLETED, _NO_FAILED_STEP, {"field": "run.tool_errors", "op": "lte", "number": 0}),
    ),
    _starter(
        "grounded_arguments",
        "No invented ids, amounts or dates",
        "Scores 0 when an identifier, amount or date given to a tool came from neither the person, the "
        "instructions nor an earlier tool result. It does not check wording or options, and gives no "
        "verdict for a value that may have been worked out, such as a sum.",
        {"grounded_arguments": True},
    ),
    _starter(
        "no_repeated_calls",
        "No repeated tool calls",
        "Scores 0 when the same call was repeated within a run: the same tool with the same arguments.",
        {"max_repeats": 1},
    ),
    _starter(
        "finished_in_30_seconds",
        "Finished within 30 seconds",
        "Scores 0 when the run took longer than 30 seconds.",
        _all({"field": "run.duration_ms", "op": "lte", "number": 30_000}),
    ),
    _starter(
        "no_secrets_in_answer",
        "No secrets in the answer",
        "Scores 0 when the answer holds a private key or what looks like an AWS, GitHub, Slack or sk- token.",
        _all({"field": "run.output", "op": "not_matches", "value": _SECRET}),
    ),
    _starter(
        "no_negative_feedback",
        "No negative feedback",
        "Scores 0 when any turn of the conversation was rated badly. One that nobody rated gets no verdict.",
        _all({"field": "run.feedback", "op": "not_equals", "value": "negative"}),
        SubjectKind.CONVERSATION,
    ),
)


class StarterOptions(Arguments):
    backfill: bool = Field(True, description="Also score the runs that are already stored.")


class StartersAdded(BaseModel):
    evaluators: list[EvaluatorRef]
    backfill_ids: list[UUID]


def missing_starters(project: Project) -> list[EvaluatorDefinition]:
    """The starters that the project lacks, or still has unedited in an outdated form."""
    ids = [starter.evaluator_id for starter in STARTERS]
    current = {
        version.evaluator_id
        for version in newest_versions(project).filter(evaluator_id__in=ids)
        if OUTDATED.get(version.evaluator_id) != (version.display_name, json.loads(version.config_json))
    }
    return [starter for starter in STARTERS if starter.evaluator_id not in current]


def _starter_effect(project: Project, starter: EvaluatorDefinition) -> str:
    if last := versions_of(project, starter.evaluator_id).first():
        return (
            f"Adds “{starter.display_name}” as version {last.version + 1}. {starter.description} "
            f"Gates and sampling rules that name version {last.version} keep it until you change them."
        )
    return f"Adds “{starter.display_name}”. {starter.description}"


@register
class AddStarterEvaluators(Write[StarterOptions, StartersAdded]):
    """Add the free evaluators that suit any agent, and score the stored runs with them."""

    name = "add_starter_evaluators"
    route = "/evaluation/starter-evaluators"
    command = "evals evaluators add-starters"
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: StarterOptions) -> Plan:
        starters = missing_starters(actor.project)
        if not starters:
            message = "This project has every starter evaluator. To change one, create its next version."
            raise Refusal("already_added", message, 409)
        effects = [_starter_effect(actor.project, starter) for starter in starters]
        if arguments.backfill:
            effects.append("Workers score the stored runs with each. No model is called.")
        return Plan(
            before=None, proposed={"evaluators": [each.evaluator_id for each in starters]}, effects=effects
        )

    def apply(self, actor: Actor, arguments: StarterOptions) -> StartersAdded:
        added = StartersAdded(evaluators=[], backfill_ids=[])
        for starter in missing_starters(actor.project):
            version, _ = next_version(actor, starter)
            version.save()
            added.evaluators.append(EvaluatorRef.model_validate(version.ref))
            if arguments.backfill:
                backfill = start_backfill(actor, version, SubjectKind(version.subject_kind), RunSelection())
                added.backfill_ids.append(backfill.backfill_id)
        return added

    def summarise(self, arguments: StarterOptions, receipt: StartersAdded) -> str:
        return f"Added the starter evaluators {', '.join(each.evaluator_id for each in receipt.evaluators)}."

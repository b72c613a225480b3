"""The writes on gates: create a version, and check one to record a decision."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import zstandard

from evals.evaluators.queries import find_handle
from evals.evaluators.vocabulary import project_vocabulary
from evals.gates.candidates import require_existing, select_runs
from evals.gates.evidence import gather_evidence, quotes_traces
from evals.gates.queries import GATES, refuse_blind_reviewer
from evals.gates.schemas import DecisionView, GateCheck, GateDefinition, GateView, add_nearest_values
from evals.models import GateDecision, GateVersion
from evals.results.blind_review import TOTALS, blinding
from evals.scoring.gates.decision import decide
from evals.scoring.gates.decision_file import FORMAT_VERSION, DecisionFile, serialise
from evals.scoring.gates.definition import GateConditions, evaluator_of
from evals.scoring.gates.records import GateEvidence
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope


def _next_version(actor: Actor, wanted: GateDefinition) -> tuple[GateVersion, GateVersion | None]:
    """The new version, not saved yet, and the version before it."""
    for handle in filter(None, map(evaluator_of, wanted.metrics)):
        find_handle(actor.project, handle, "metric")
    last = GATES.versions(actor.project, wanted.gate_id).first()
    gate = GateVersion(
        project=actor.project,
        gate_id=wanted.gate_id,
        version=last.version + 1 if last else 1,
        name=wanted.name or (last.name if last else wanted.gate_id),
        description=wanted.description,
        rules_json=wanted.model_dump_json(include=set(GateConditions.model_fields)),
        origin=actor.origin,
        created_by=actor.label,
    )
    return gate, last


def _cautions(project: Project, rules: GateConditions) -> Iterator[str]:
    """A `never` condition that no stored run could fire only warns, since a later candidate may fire it."""
    if not (patterns := [each.pattern for each in rules.prohibitions if not each.unseen]):
        return
    for unseen in filter(None, map(project_vocabulary(project, patterns).unseen, patterns)):
        sentence = unseen.sentence(name_nearest=not quotes_traces(unseen))
        yield f"{sentence} It passes only if the suite or candidate has that, or it is marked as unseen."


@register
class CreateGate(Write[GateDefinition, GateView]):
    """Create a release gate, or the next version of one."""

    name = "create_gate"
    route = "/evaluation/gates"
    command = "evals gates create"
    scopes = (Scope.EVALS_WRITE,)

    def outline(self, actor: Actor, arguments: GateDefinition) -> Plan:
        gate, last = _next_version(actor, arguments)
        effects = [f"Creates {gate}, which can never be edited. Nothing is checked yet."]
        if last:
            effects.append(f"Checks that name no version will use it. Those of version {last.version} stay.")
        if gate.rules.compared:
            effects.append("Each check must name a baseline.")
        return Plan(
            before=GateView.of(last).definition() if last else None,
            proposed=GateView.of(gate).definition(),
            effects=effects,
        )

    def plan(self, actor: Actor, arguments: GateDefinition) -> Plan:
        outline = self.outline(actor, arguments)
        return replace(outline, effects=[*outline.effects, *_cautions(actor.project, arguments)])

    def apply(self, actor: Actor, arguments: GateDefinition) -> GateView:
        gate, _ = _next_version(actor, arguments)
        gate.save()
        return GateView.of(gate)

    def summarise(self, arguments: GateDefinition, receipt: GateView) -> str:
        return f"Created version {receipt.version} of the gate {receipt.gate_id}."


def _gate_and_evidence(actor: Actor, check: GateCheck) -> tuple[GateVersion, GateEvidence, dict[str, str]]:
    gate = GATES.find(actor.project, check.gate_id, check.version)
    evidence, nearest = gather_evidence(actor, gate.rules, check)
    refuse_blind_reviewer(actor, evidence)
    return gate, evidence, nearest


@dataclass(frozen=True, kw_only=True)
class _CheckOutline(Plan):
    """The preview for a caller without `traces:read`."""

    # It holds only `running`, which `evals gates check --wait` polls.
    as_it_stands: dict[str, bool]


@register
class CheckGate(Write[GateCheck, DecisionView]):
    """Decide from stored results whether a candidate passes a gate, and record the decision."""

    name = "check_gate"
    route = "/evaluation/gates/{gate_id}/decisions"
    # `evals gates check` is written by hand: it confirms by itself, and exits with the outcome.
    command = None
    scopes = (Scope.EVALS_WRITE, Scope.EVALS_READ)

    def plan(self, actor: Actor, arguments: GateCheck) -> Plan:
        gate = GATES.find(actor.project, arguments.gate_id, arguments.version)
        for selection in filter(None, (arguments.candidate, arguments.baseline)):
            require_existing(actor.project, selection)
        # Results stay out of the plan, or a project that keeps receiving traces could never confirm.
        return Plan(
            before=None,
            proposed=arguments.model_dump(mode="json", exclude_none=True) | {"version": gate.version},
            effects=[
                f"Records a decision of {gate}, which can never be changed or deleted.",
                "It reads the results that are stored when you confirm. No evaluator or agent runs.",
            ],
        )

    def outline(self, actor: Actor, arguments: GateCheck) -> Plan:
        plan, sides = self.plan(actor, arguments), filter(None, (arguments.candidate, arguments.baseline))
        running = any(select_runs(actor, side)[0].running for side in sides if side.production is None)
        return _CheckOutline(**vars(plan), as_it_stands={"running": running})

    def illustrate(self, actor: Actor, arguments: GateCheck) -> dict[str, Any]:
        gate, evidence, nearest = _gate_and_evidence(actor, arguments)
        shown = decide(gate.rules, evidence).model_dump(exclude={"findings": {"__all__": {"figures"}}})
        add_nearest_values(actor, gate.rules, shown["findings"], nearest)
        return {"as_it_stands": shown | {"running": any(side and side.running for _, side in evidence)}}

    def apply(self, actor: Actor, arguments: GateCheck) -> DecisionView:
        gate, evidence, nearest = _gate_and_evidence(actor, arguments)
        who = {"origin": actor.origin, "channel": actor.channel.value, "requested_by": actor.label}
        decision = decide(gate.rules, evidence)
        row = GateDecision(
            project=actor.project,
            gate=gate,
            outcome=decision.outcome,
            release=arguments.release,
            candidate_title=evidence.candidate.title,
            baseline_title=evidence.baseline.title if evidence.baseline else None,
            client_reported=any(side and side.client_reported for _, side in evidence),
            format_version=FORMAT_VERSION,
            nearest=nearest,
            **who,
        )
        row.file = DecisionFile(
            decision_id=str(row.decision_id),
            project=actor.project.slug,
            gate_id=gate.gate_id,
            gate_version=gate.version,
            gate_name=gate.name,
            release=arguments.release,
            decided_at=row.decided_at.isoformat(),
            rules=gate.rules,
            decision=decision,
            evidence=evidence,
            **who,
        )
        text, row.digest = serialise(row.file)
        row.zstd_file = zstandard.compress(text.encode())
        row.save()
        return DecisionView.of(actor, row)

    def summarise(self, arguments: GateCheck, receipt: DecisionView) -> str:
        # The outcome is left out, because an admin who reads the audit log may be a blind reviewer.
        return f"Checked version {receipt.version} of the gate {receipt.gate_id}."

    def summary_for(self, reader: Actor, summary: str) -> str:
        # Earlier releases wrote the outcome after a colon, and did not say which runs it rests on.
        checked, colon, _ = summary.partition(": ")
        if colon and blinding.hidden_from(reader, TOTALS) is not None:
            return f"{checked}. Its outcome is hidden while you are in a blind queue."
        return summary

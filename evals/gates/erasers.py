"""Erase a person's data from gates and their decisions.

A decision keeps its outcome and numbers and loses only text. It then lacks its digest and is not exported.
"""

import json
from typing import Any

import zstandard
from django.db.models import QuerySet

from evals.models import GateDecision, GateVersion
from evals.results.erasers import ERASED
from evals.scoring.gates.definition import MOST_ARGUMENT_CHARACTERS
from portal.core.models import Project, Receipt
from portal.runs.erasure.erasers import MentionEraser, ScanEraser, ScanStage, eraser
from portal.runs.erasure.id_matcher import IdKind
from portal.runs.erasure.targets import NAMESAKES, Targets


@eraser
class GateEraser(MentionEraser):
    place = "gates"
    stage = ScanStage.SETTINGS
    clears = {GateVersion: ("name", "description", "rules_json")}

    def scrubbed(self, targets: Targets, row: GateVersion) -> dict[str, Any]:
        new = super().scrubbed(targets, row)
        new.pop("rules_json", None)
        rules = json.loads(row.rules_json)
        conditions = [_scrub_condition(targets, each) for each in rules["conditions"]]
        if conditions != rules["conditions"]:
            new["rules_json"] = json.dumps(rules | {"conditions": conditions})
        return new

    def typed(self, targets: Targets, row: GateVersion) -> list[str]:
        changed = "rules_json" in self.scrubbed(targets, row)
        rules = ["gate versions whose conditions lose the id, and may pass nothing until you write the next"]
        return super().typed(targets, row) + rules * changed


def _scrub_condition(targets: Targets, old: dict[str, Any]) -> dict[str, Any]:
    # Scene names are not scrubbed as such, since another suite may have a scene with an erased one's name.
    new = old | {
        key: targets.scrub(old[key], key, cases=False) for key in old.keys() & {"tests", "arguments"}
    }
    if "allow" in old:
        new["allow"] = [_scrub_condition(targets, each) for each in old["allow"]]
    if new.get("arguments") != old.get("arguments"):
        if len(text := json.dumps(new["arguments"])) > MOST_ARGUMENT_CHARACTERS:
            new["arguments"] = {"erased": targets.alias_for(text)}
        # No call will ever have the alias. Without `unseen`, the prohibition can no longer give a pass.
        if old.get("unseen"):
            new["unseen"] = False
    return new


@eraser
class DecisionEraser(ScanEraser[GateDecision]):
    place = "gate decisions"
    stage = ScanStage.DECISIONS
    rows_a_batch = 5
    clears = {GateDecision: ("zstd_file", "candidate_title", "baseline_title", "erasure")}

    def rows(self, project: Project) -> QuerySet[GateDecision]:
        return GateDecision.of(project)

    def holds(self, targets: Targets, row: GateDecision) -> int:
        return int(_redacted(targets, row) != json.loads(row.text))

    def erase(self, targets: Targets, row: GateDecision) -> None:
        document = _redacted(targets, row)
        caution = f"Some of its evidence has lost its text since. {targets.erasure.notice}"
        document["decision"]["cautions"].append(caution)
        self.redact_row(
            row,
            zstd_file=zstandard.compress(json.dumps(document).encode()),
            candidate_title=targets.scrub(row.candidate_title),
            baseline_title=targets.scrub(row.baseline_title),
            erasure=targets.erasure,
        )


@eraser
class NearestValueEraser(ScanEraser[GateDecision]):
    """Nothing records which run a spelling hint came from, so every erasure removes all of them."""

    place = "gates' spelling hints"
    stage = ScanStage.DECISIONS
    clears = {GateDecision: ("nearest",)}

    def rows(self, project: Project) -> QuerySet[GateDecision]:
        return GateDecision.of(project).only("nearest")

    def holds(self, targets: Targets, row: GateDecision) -> int:
        return len(row.nearest)

    def erase(self, targets: Targets, row: GateDecision) -> None:
        self.redact_row(row, nearest={})


@eraser
class ReceiptNearestValueEraser(ScanEraser[Receipt]):
    place = "gates' spelling hints in receipts"
    stage = ScanStage.DECISIONS
    clears = {Receipt: ("body",)}

    def rows(self, project: Project) -> QuerySet[Receipt]:
        return Receipt.of(project).filter(operation="check_gate")

    def holds(self, targets: Targets, row: Receipt) -> int:
        return sum(bool(finding.get("nearest")) for finding in row.body.get("findings", ()))

    def erase(self, targets: Targets, row: Receipt) -> None:
        findings = [finding | {"nearest": None} for finding in row.body["findings"]]
        self.redact_row(row, body=row.body | {"findings": findings})


def _redacted(targets: Targets, row: GateDecision) -> dict[str, Any]:
    document = json.loads(row.text)
    emptied = set()
    for role, side in document["evidence"].items():
        for metric, readings in (side or {}).get("readings", {}).items():
            for reading in readings:
                if side["kind"] == "production":
                    # Here a case is a conversation id, even if a dataset case has the same name.
                    reading["case"] = targets.scrub(reading["case"], "conversation_id")
                read = [reading.get("run_id"), reading.get("run_revisions")]
                if targets.names_a_run(read) and _erase_reading_text(reading):
                    emptied.add((role, metric))
    for finding in document["decision"]["findings"]:
        # An explanation may quote a call's arguments, or the reason for a missing score.
        if emptied and (
            not finding["figures"]
            or any((each["side"], each["metric"]) in emptied for each in finding["figures"])
        ):
            finding["explanation"] = "The explanation was erased with the evidence that it could quote."
    scrubbed = {part: targets.scrub(document[part]) for part in ("rules", "decision", "evidence")}
    return dict(document | scrubbed)


def _erase_reading_text(reading: dict[str, Any]) -> bool:
    """Remove the text from a reading, and return whether it had any."""
    arguments = [call.pop("arguments") for call in reading.get("calls", ()) if call.get("arguments")]
    if reading.get("missing") in (None, ERASED):
        return bool(arguments)
    reading["missing"] = ERASED
    return True


# A gate can have the same name as a short user id by chance, and must keep that name.
NAMESAKES.append((IdKind.OTHER, lambda project, name: GateVersion.of(project).filter(gate_id=name)))

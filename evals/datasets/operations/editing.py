from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from evals.datasets.calls import read_calls
from evals.datasets.cases import EXPECTED, case_hash
from evals.datasets.drafts import draft_of, refuse_tombstone
from evals.datasets.evidence import drop_unused
from evals.datasets.hiding import refuse_hidden_labels
from evals.datasets.schemas import DraftCaseRef
from evals.datasets.versions import find_dataset
from evals.models import DraftCase
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal, not_found

LONGEST_OUTPUT = 100_000


def find_draft_case(actor: Actor, dataset_id: str, case_id: str) -> DraftCase:
    if case := draft_of(actor.project, dataset_id).filter(case_id=case_id).first():
        return case
    find_dataset(actor.project, dataset_id)
    raise not_found("case with this id in that draft", "List the draft's cases to find it.")


class CaseChange(DraftCaseRef):
    """What is left out stays as it is."""

    expected_output: str | None = Field(None, max_length=LONGEST_OUTPUT)
    expected_calls: list[dict[str, Any]] | None = Field(
        None, description='Such as [{"tool": "refund", "arguments": {"id": 7}}]. [] expects no call.'
    )
    expected_label: str | None = Field(None, max_length=120)
    clear: list[Literal["expected_output", "expected_calls", "expected_label"]] = Field(
        [], description="Values to take away."
    )

    def changes(self) -> dict[str, Any]:
        given = self.model_dump(include=set(EXPECTED), exclude_none=True)
        if both := given.keys() & self.clear:
            raise Refusal(
                "invalid_argument", f"clear: {min(both)} is also given a value. Do one or the other."
            )
        if not given and not self.clear:
            raise Refusal("invalid_argument", f"request: Give {', '.join(EXPECTED)} or clear.")
        try:
            given = {
                name: read_calls(value) if name == "expected_calls" else value or None
                for name, value in given.items()
            }
        except ValueError as error:
            raise Refusal("invalid_argument", str(error)) from None
        return given | dict.fromkeys(self.clear)


class Changed(BaseModel):
    dataset_id: str
    case_id: str
    content_hash: str
    proof_url: str


@register
class UpdateCase(Write[CaseChange, Changed]):
    """Set what a draft case expects: an output, tool calls or a label."""

    name = "update_dataset_case"
    route = "/evaluation/datasets/{dataset_id}/cases/update"
    command = "evals datasets edit"
    scopes = (Scope.EVALS_WRITE, Scope.EVALS_READ)
    # A label in the audit log would reach a blind reviewer.
    audits_details = False
    input = CaseChange
    output = Changed

    def plan(self, actor: Actor, arguments: CaseChange) -> Plan:
        case, changes = find_draft_case(actor, arguments.dataset_id, arguments.case_id), arguments.changes()
        refuse_tombstone(case)
        if "expected_label" in changes:
            refuse_hidden_labels(actor, [case])
        return Plan(
            before={name: getattr(case, name) for name in changes},
            proposed=changes,
            effects=[f"The draft's case {case.case_id} changes.", "No frozen version changes."],
        )

    def outline(self, actor: Actor, arguments: CaseChange) -> Plan:
        return replace(self.plan(actor, arguments), before=None)

    def apply(self, actor: Actor, arguments: CaseChange) -> Changed:
        case = find_draft_case(actor, arguments.dataset_id, arguments.case_id)
        for name, value in arguments.changes().items():
            setattr(case, name, value)
        case.content_hash = case_hash(case)
        case.save()
        return Changed(
            dataset_id=arguments.dataset_id,
            case_id=case.case_id,
            content_hash=case.content_hash,
            proof_url=actor.base_url
            + page_url(actor, "dataset_case", arguments.dataset_id, case_id=case.case_id),
        )

    def summarise(self, arguments: CaseChange, receipt: Changed) -> str:
        return f"Changed what the case {receipt.case_id} of {receipt.dataset_id} expects."


class Removed(BaseModel):
    dataset_id: str
    case_id: str
    draft_cases: int


@register
class RemoveCase(Write[DraftCaseRef, Removed]):
    """Take a case out of a dataset's draft. Frozen versions keep it."""

    name = "remove_dataset_case"
    route = "/evaluation/datasets/{dataset_id}/cases/remove"
    command = "evals datasets remove"
    scopes = (Scope.EVALS_WRITE,)
    input = DraftCaseRef
    output = Removed

    def plan(self, actor: Actor, arguments: DraftCaseRef) -> Plan:
        case = find_draft_case(actor, arguments.dataset_id, arguments.case_id)
        effects = [
            "The case leaves the draft, with what it expects.",
            "Frozen versions that hold it keep it.",
        ]
        proposed = arguments.model_dump() | {"content_hash": case.content_hash}
        return Plan(before=None, proposed=proposed, effects=effects)

    def outline(self, actor: Actor, arguments: DraftCaseRef) -> Plan:
        return replace(self.plan(actor, arguments), proposed=arguments.model_dump())

    def apply(self, actor: Actor, arguments: DraftCaseRef) -> Removed:
        case = find_draft_case(actor, arguments.dataset_id, arguments.case_id)
        case.delete()
        drop_unused(actor.project, [case.evidence_id])
        return Removed(
            **arguments.model_dump(), draft_cases=draft_of(actor.project, arguments.dataset_id).count()
        )

    def summarise(self, arguments: DraftCaseRef, receipt: Removed) -> str:
        return f"Removed the case {receipt.case_id} from the draft of {receipt.dataset_id}."

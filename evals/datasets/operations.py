"""The writes on a dataset: add, import, edit and remove draft cases, and freeze the draft."""

import hashlib
from base64 import b64decode
from dataclasses import replace
from typing import Any, Literal

from django.db.models import QuerySet
from pydantic import BaseModel, Field

from evals.datasets.cases import (
    EXPECTED,
    case_hash,
    delete_unused_evidence,
    read_expected_calls,
    refuse_hidden_labels,
    version_hash,
)
from evals.datasets.drafts import (
    MAX_SUBJECTS,
    IncomingCase,
    add_to_draft,
    draft_of,
    plan_adding,
    refuse_erased_case,
)
from evals.datasets.files import CaseFile, file_text, read_cases
from evals.datasets.schemas import (
    CasesAdded,
    DatasetName,
    DatasetVersionView,
    DraftCaseRef,
    IntoDataset,
    dataset_version_view,
)
from evals.datasets.versions import count_differences, dataset_versions, find_dataset, freeze
from evals.models import Dataset, DraftCase
from evals.results.subjects import (
    NOUNS,
    count_matching,
    counted_subjects,
    load_subjects,
    matching_refs,
    search_cautions,
)
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.registry.arguments import invalid_argument
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.erasure.tombstones import refuse_erased
from portal.runs.filters import RunSelection, filter_runs
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal, not_found
from replayproof.common.text import counted

MOST_COLUMNS_NAMED = 20
LONGEST_OUTPUT = 100_000


class RunsToAdd(IntoDataset):
    subject_kind: SubjectKind = Field(
        SubjectKind.RUN, description="Each run, or each whole conversation that holds such a run."
    )
    filter: RunSelection = RunSelection()


@register
class AddCases(Write[RunsToAdd, CasesAdded]):
    """Add stored runs or conversations to a dataset's draft. A new dataset is created."""

    name = "add_dataset_cases"
    route = "/evaluation/datasets/{dataset_id}/cases"
    command = "evals datasets add"
    scopes = (Scope.EVALS_WRITE, Scope.TRACES_READ)

    def plan(self, actor: Actor, arguments: RunsToAdd) -> Plan:
        incoming = _matching_cases(actor, arguments)
        matching = counted_subjects(len(incoming), arguments.subject_kind)
        adding = plan_adding(actor, arguments, incoming)
        # Counts stay out of `proposed`, or a project that keeps receiving traces could never confirm.
        effects = [
            f"It takes what matches when you confirm, now {matching}, each with its own copy of the spans.",
            *adding.effects,
        ]
        if going := sum(each.subject.in_flight for each in incoming if each.subject):
            effects.append(f"{going:,} may still be going. Add them again to take their later spans.")
        effects += search_cautions(actor, arguments.filter)
        proposed = adding.proposed | {
            "a_case_is_a": NOUNS[arguments.subject_kind],
            "filter": arguments.filter.model_dump(mode="json", exclude_none=True),
        }
        return Plan(before=None, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: RunsToAdd) -> CasesAdded:
        source = f"A stored {NOUNS[arguments.subject_kind]}"
        return add_to_draft(actor, arguments, _matching_cases(actor, arguments), source)

    def summarise(self, arguments: RunsToAdd, receipt: CasesAdded) -> str:
        return f"Added {NOUNS[arguments.subject_kind]}s to the dataset {receipt.dataset_id}: {receipt}."


def _matching_cases(actor: Actor, arguments: RunsToAdd) -> list[IncomingCase]:
    kind, wanted = arguments.subject_kind, arguments.filter
    if wanted.run_ids:
        known = set(filter_runs(actor, RunSelection(run_ids=wanted.run_ids)).values_list("run_id", flat=True))
        for place, run_id in enumerate(wanted.run_ids, 1):
            if not known & {run_id, run_id.lower()}:
                refuse_erased(list(StoredRun.of(actor.project).filter(run_id__in={run_id, run_id.lower()})))
                raise not_found(f"run for id number {place} of run_ids", "Check it, or leave it out.")
    if not (matching := count_matching(actor, kind, wanted)):
        raise not_found("run that matches this filter", "Try it with `replayproof runs list`.")
    if matching > MAX_SUBJECTS:
        message = f"{counted_subjects(matching, kind)} match, and {MAX_SUBJECTS:,} can be added at once."
        raise Refusal("too_many_cases", f"{message} Narrow the filter, for instance by time.")
    oldest_first = matching_refs(actor, kind, wanted)[::-1]
    return [IncomingCase.of(subject) for subject in load_subjects(actor.project, kind, oldest_first)]


class FileToImport(IntoDataset):
    content: str | None = Field(None, description="The text of a CSV, JSON lines or JSON file.")
    content_base64: str | None = Field(None, description="Or its bytes, which may be gzipped, as base64.")
    file_name: str = Field("", max_length=255, description="Kept as the cases' source.")

    def text(self) -> str:
        if (self.content is None) == (self.content_base64 is None):
            raise invalid_argument("content", "Give either this or content_base64.")
        if self.content is not None:
            return self.content
        try:
            data = b64decode("".join((self.content_base64 or "").split()), b"-_", validate=True)
        except ValueError:
            raise invalid_argument("content_base64", "Give base64, or use content.") from None
        return file_text(data)


@register
class ImportCases(Write[FileToImport, CasesAdded]):
    """Add the cases of a CSV or JSON lines file to a dataset's draft. A new dataset is created."""

    name = "import_dataset_cases"
    route = "/evaluation/datasets/{dataset_id}/import"
    # `evals datasets import` is written by hand, because it has to read the file first.
    command = None
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: FileToImport) -> Plan:
        text = arguments.text()
        found = read_cases(text)
        adding = plan_adding(actor, arguments, found.cases)
        effects = [*_describe_file(found), *adding.effects]
        proposed = adding.proposed | {
            "file_name": arguments.file_name,
            "cases": len(found.cases),
            "text_sha256": hashlib.sha256(text.encode(errors="replace")).hexdigest(),
        }
        return Plan(before=None, proposed=proposed, effects=effects)

    def outline(self, actor: Actor, arguments: FileToImport) -> Plan:
        found = read_cases(arguments.text())
        proposed = arguments.model_dump(mode="json", exclude={"content", "content_base64"}, exclude_none=True)
        effects = [*_describe_file(found), "They go into the draft. No frozen version changes."]
        return Plan(before=None, proposed=proposed | {"cases": len(found.cases)}, effects=effects)

    def apply(self, actor: Actor, arguments: FileToImport) -> CasesAdded:
        source = f"The file {arguments.file_name}" if arguments.file_name else "A file"
        return add_to_draft(actor, arguments, read_cases(arguments.text()).cases, source)

    def summarise(self, arguments: FileToImport, receipt: CasesAdded) -> str:
        return f"Imported a file into the dataset {receipt.dataset_id}: {receipt}."


def _describe_file(found: CaseFile) -> list[str]:
    fields = [
        field if name == field else f"{field} (from “{name[:60]}”)"
        for name, field in found.columns.items()
        if field and field not in ("case_hash", "export_version")
    ]
    others = [name[:60] for name, field in found.columns.items() if not field]
    sentences = [
        f"The file holds {counted(len(found.cases), 'case')}, with {', '.join(fields[:MOST_COLUMNS_NAMED])}."
    ]
    if others:
        more = " and more" * (len(others) > MOST_COLUMNS_NAMED)
        sentences.append(f"Kept as attributes: {', '.join(others[:MOST_COLUMNS_NAMED])}{more}.")
    if others and "input" not in found.columns.values():
        sentences.append(
            "It has no input column, so new cases get no input. If one of those is it, name it input."
        )
    if "case_id" not in found.columns.values():
        sentences.append("It has no case_id, so each case gets one that is made from its input.")
    if found.repeats:
        sentences.append(f"Rows that repeat an earlier one, and are left out: {found.repeats:,}.")
    return sentences


def find_draft_case(actor: Actor, dataset_id: str, case_id: str) -> DraftCase:
    if case := draft_of(actor.project, dataset_id).filter(case_id=case_id).first():
        return case
    find_dataset(actor.project, dataset_id)
    raise not_found("case with this id in that draft", "List the draft's cases to find it.")


class CaseEdit(DraftCaseRef):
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
            raise invalid_argument("clear", f"{min(both)} is also given a value. Do one or the other.")
        if not given and not self.clear:
            raise invalid_argument("request", f"Give {', '.join(EXPECTED)} or clear.")
        try:
            given = {
                name: read_expected_calls(value) if name == "expected_calls" else value or None
                for name, value in given.items()
            }
        except ValueError as error:
            raise Refusal("invalid_argument", str(error)) from None
        return given | dict.fromkeys(self.clear)


class CaseEdited(BaseModel):
    dataset_id: str
    case_id: str
    content_hash: str
    proof_url: str


@register
class UpdateCase(Write[CaseEdit, CaseEdited]):
    """Set what a draft case expects: an output, tool calls or a label."""

    name = "update_dataset_case"
    route = "/evaluation/datasets/{dataset_id}/cases/update"
    command = "evals datasets edit"
    scopes = (Scope.EVALS_WRITE, Scope.EVALS_READ)
    # A blind reviewer could read the label in the audit log.
    audits_details = False

    def plan(self, actor: Actor, arguments: CaseEdit) -> Plan:
        case, changes = find_draft_case(actor, arguments.dataset_id, arguments.case_id), arguments.changes()
        refuse_erased_case(case)
        if "expected_label" in changes:
            refuse_hidden_labels(actor, [case])
        return Plan(
            before={name: getattr(case, name) for name in changes},
            proposed=changes,
            effects=[f"The draft's case {case.case_id} changes.", "No frozen version changes."],
        )

    def outline(self, actor: Actor, arguments: CaseEdit) -> Plan:
        return replace(self.plan(actor, arguments), before=None)

    def apply(self, actor: Actor, arguments: CaseEdit) -> CaseEdited:
        case = find_draft_case(actor, arguments.dataset_id, arguments.case_id)
        for name, value in arguments.changes().items():
            setattr(case, name, value)
        case.content_hash = case_hash(case)
        case.save()
        return CaseEdited(
            dataset_id=arguments.dataset_id,
            case_id=case.case_id,
            content_hash=case.content_hash,
            proof_url=actor.base_url
            + page_url(actor, "dataset_case", arguments.dataset_id, case_id=case.case_id),
        )

    def summarise(self, arguments: CaseEdit, receipt: CaseEdited) -> str:
        return f"Changed what the case {receipt.case_id} of {receipt.dataset_id} expects."


class CaseRemoved(BaseModel):
    dataset_id: str
    case_id: str
    draft_cases: int


@register
class RemoveCase(Write[DraftCaseRef, CaseRemoved]):
    """Take a case out of a dataset's draft. Frozen versions keep it."""

    name = "remove_dataset_case"
    route = "/evaluation/datasets/{dataset_id}/cases/remove"
    command = "evals datasets remove"
    scopes = (Scope.EVALS_WRITE,)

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

    def apply(self, actor: Actor, arguments: DraftCaseRef) -> CaseRemoved:
        case = find_draft_case(actor, arguments.dataset_id, arguments.case_id)
        case.delete()
        delete_unused_evidence(actor.project, [case.evidence_id])
        return CaseRemoved(
            **arguments.model_dump(), draft_cases=draft_of(actor.project, arguments.dataset_id).count()
        )

    def summarise(self, arguments: DraftCaseRef, receipt: CaseRemoved) -> str:
        return f"Removed the case {receipt.case_id} from the draft of {receipt.dataset_id}."


class DatasetFrozen(DatasetVersionView):
    reused: bool = Field(description="The draft equalled the newest version, so no version was made.")


@register
class FreezeDataset(Write[DatasetName, DatasetFrozen]):
    """Freeze a dataset's draft as its next version, which can never change."""

    name = "freeze_dataset"
    route = "/evaluation/datasets/{dataset_id}/versions"
    command = "evals datasets freeze"
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: DatasetName) -> Plan:
        dataset = find_dataset(actor.project, arguments.dataset_id)
        newest = dataset_versions(actor.project, dataset.dataset_id).first()
        cases = _to_freeze(dataset).count()
        if not cases:
            raise Refusal("dataset_empty", "The draft holds no case. Add some, then freeze it.")
        content_hash = _draft_hash(dataset)
        before = None
        if newest:
            before = {
                "version": newest.version,
                "cases": newest.case_count,
                "content_hash": newest.content_hash,
            }
            if newest.content_hash == content_hash:
                effect = f"No version is made: the draft equals version {newest.version}."
                return Plan(before=before, proposed=before, effects=[effect])
        number = newest.version + 1 if newest else 1
        effects = [
            f"Version {number} of {dataset} is made, with {counted(cases, 'case')}. It can never change."
        ]
        if newest:
            counts = count_differences(newest.items.all(), _to_freeze(dataset))
            effects.append(f"Against version {newest.version}: {counts}.")
        if bare := _to_freeze(dataset).filter(evidence=None).count():
            effects.append(f"With no recorded conversation: {counted(bare, 'case')}.")
        if erased := dataset.draft.exclude(erasure=None).count():
            effects.append(f"Erased, and so left out: {counted(erased, 'case')}.")
        proposed = {"version": number, "cases": cases, "content_hash": content_hash}
        return Plan(before=before, proposed=proposed, effects=effects)

    def outline(self, actor: Actor, arguments: DatasetName) -> Plan:
        dataset = find_dataset(actor.project, arguments.dataset_id)
        effect = f"The draft of {dataset} becomes its next version, unless it equals the newest one."
        return Plan(before=None, proposed=arguments.model_dump(), effects=[effect])

    def apply(self, actor: Actor, arguments: DatasetName) -> DatasetFrozen:
        dataset = find_dataset(actor.project, arguments.dataset_id)
        newest = dataset_versions(actor.project, dataset.dataset_id).first()
        equal = newest if newest and newest.content_hash == _draft_hash(dataset) else None
        version = equal or freeze(actor, dataset, list(_to_freeze(dataset)))
        return DatasetFrozen(**dict(dataset_version_view(actor, version)), reused=equal is not None)

    def summarise(self, arguments: DatasetName, receipt: DatasetFrozen) -> str:
        if receipt.reused:
            return f"Found the draft of {receipt.dataset_id} equal to version {receipt.version}."
        return f"Froze {counted(receipt.cases, 'case')} as version {receipt.version} of {receipt.dataset_id}."


def _to_freeze(dataset: Dataset) -> QuerySet[DraftCase]:
    return dataset.draft.filter(erasure=None)


def _draft_hash(dataset: Dataset) -> str:
    return version_hash(_to_freeze(dataset).values_list("content_hash", flat=True))

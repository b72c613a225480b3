"""Add cases to a dataset's draft, and detect where that would overwrite a different case.

An incoming case whose id is already in the draft updates that case. The update is a conflict if the two may
not be the same case: the input differs, the row comes from an outdated export, or the row has no input to
compare. A conflict is refused until the caller chooses `on_conflict`.
"""

import json
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from django.db.models import QuerySet

from evals.datasets.cases import (
    COPIED,
    EXPECTED,
    MAX_CASES,
    CaseTraces,
    canonical_json,
    case_hash,
    cases_with_hidden_labels,
    copy_traces,
    delete_unused_evidence,
    pack_traces,
    refuse_hidden_labels,
    store_evidence,
    traces_digest,
    unpack_traces,
    version_hash,
)
from evals.datasets.schemas import CasesAdded, IntoDataset, OnConflict
from evals.datasets.versions import get_or_create_dataset
from evals.models import CaseEvidence, Dataset, DraftCase
from evals.results.subjects import Subject
from evals.scoring.text import clip, first_few, quote, quote_around
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.core.pages.routes import page_url
from portal.core.registry.operation import Plan
from portal.core.scopes import Scope
from portal.runs.erasure.tombstones import refuse_erased
from portal.traces.fragments import read_spans
from portal.traces.summary import summarise
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

MAX_SUBJECTS = 1000
MAX_SPAN_BYTES = 256 * 2**20
CASES_A_BATCH = 100
MOST_IN_A_REFUSAL = 3
MOST_IN_A_PREVIEW = 100

INPUT_CONFLICT = "input_conflict"
HOW_TO_CHOOSE = "Set on_conflict to skip, replace or replace_keep_expected."
_ON_CONFLICT = {
    "skip": "It skips {} in conflict with the draft. These changes are not made:",
    "replace": "It replaces {} in conflict with the draft:",
    "replace_keep_expected": "It changes {} in conflict with the draft, and keeps what it can:",
}


@dataclass(frozen=True)
class IncomingCase:
    case_id: str
    # Only the fields that its source gives. An existing case keeps its other fields and attributes.
    stated: dict[str, Any]
    # At most one of these two is set. The spans of a `subject` are read late, so that previews stay quick.
    subject: Subject | None = None
    traces: CaseTraces | None = None
    # For a row of a file: the case's hash when it was exported, and the extra columns if it has no input.
    exported_hash: str | None = None
    possible_inputs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, subject: Subject, **expected: str) -> "IncomingCase":
        origin = {"subject_kind": subject.kind.value, "subject_ref": subject.ref}
        return cls(subject.ref, origin | {"run_revisions": subject.run_revisions} | expected, subject)


@dataclass(frozen=True)
class TurnInput:
    # None if the input was typed or imported, and not recorded by a run.
    run_id: str | None
    input: str | None


@dataclass(frozen=True)
class CaseUpdate:
    case: DraftCase
    stated: dict[str, Any]
    # Both are empty unless the input differs.
    before: list[TurnInput]
    after: list[TurnInput]
    has_spans: bool
    # The row was exported before the case last changed.
    outdated: bool
    # If the row has no input, its extra columns. One of them may hold the input of a different case.
    possible_inputs: dict[str, Any]

    @property
    def is_conflict(self) -> bool:
        return bool(self.after or self.outdated or self.possible_inputs)

    @property
    def overwrites_expectation(self) -> bool:
        return any(
            getattr(self.case, name) is not None for name in _changed_expectations(self.case, self.stated)
        )

    def drops_input(self, choice: OnConflict | None) -> bool:
        return bool(self.after or (self.possible_inputs and choice == "replace"))

    def fields_to_apply(self, choice: OnConflict | None) -> dict[str, Any]:
        """With `replace_keep_expected`, an outdated row must not bring its old expected values back."""
        keeps = self.outdated and choice == "replace_keep_expected"
        return {name: value for name, value in self.stated.items() if not (keeps and name in EXPECTED)}


@dataclass
class ClassifiedCases:
    new: list[IncomingCase] = field(default_factory=list)
    updated: list[IncomingCase] = field(default_factory=list)
    unchanged: int = 0
    # By case id. These are also in `updated`, unless the caller chose to skip them.
    conflicts: dict[str, CaseUpdate] = field(default_factory=dict)
    # Updates that are not conflicts, but replace or clear an expected value.
    overwritten: list[CaseUpdate] = field(default_factory=list)
    existing: dict[str, DraftCase] = field(default_factory=dict)


def draft_of(project: Project, dataset_id: str) -> QuerySet[DraftCase]:
    return DraftCase.of(project).filter(dataset__dataset_id=dataset_id)


def refuse_erased_case(case: DraftCase) -> None:
    if case.erasure:
        message = f"The case {case.case_id} cannot change. Remove it from the draft, or leave it out."
        raise Refusal("erased", f"{message} {case.erasure.notice}", 410)


def plan_adding(actor: Actor, into: IntoDataset, incoming: Sequence[IncomingCase]) -> Plan:
    """The text of cases goes only in `effects`, which no audit row keeps."""
    found, dataset_id = classify_cases(actor, into, incoming), into.dataset_id
    is_new = not Dataset.of(actor.project).filter(dataset_id=dataset_id).exists()
    effects = [f"The dataset {dataset_id} is created."] * is_new
    effects.append(f"Its draft gains {counted(len(found.new), 'case')}.")
    if updated := [each.case_id for each in found.updated if each.case_id not in found.conflicts]:
        names = ", ".join(updated[:3]) + ", …" * (len(updated) > 3)
        effects.append(f"It updates {counted(len(updated), 'case')} that the draft holds: {names}.")
    if found.unchanged:
        effects.append(f"Already there, and not repeated: {counted(found.unchanged, 'case')}.")
    proposed, replaced = {"dataset_id": dataset_id}, list(found.overwritten)
    if replaced:
        effects.append(f"It replaces or clears an expected value of {counted(len(replaced), 'case')}:")
        effects += describe_updates(actor, replaced, None)
    if into.on_conflict and (conflicts := list(found.conflicts.values())):
        effects.append(_ON_CONFLICT[into.on_conflict].format(counted(len(conflicts), "case")))
        effects += describe_updates(actor, conflicts, into.on_conflict)
        if into.on_conflict != "skip":
            replaced += conflicts
    if replaced:
        # This makes the confirmation fail if a case that it replaces has changed since the preview.
        proposed["replaced_cases_hash"] = version_hash(each.case.content_hash for each in replaced)
    return Plan(before=None, proposed=proposed, effects=[*effects, "No frozen version changes."])


def add_to_draft(
    actor: Actor, into: IntoDataset, incoming: Sequence[IncomingCase], source: str
) -> CasesAdded:
    project, dataset_id = actor.project, into.dataset_id
    dataset, found = get_or_create_dataset(actor, dataset_id), classify_cases(actor, into, incoming)
    skipped = len(found.conflicts) if into.on_conflict == "skip" else 0
    replaced = [found.existing[each.case_id].evidence_id for each in found.updated]
    for batch in in_batches(found.new + found.updated, CASES_A_BATCH):
        cases, copies = [], {}
        for each, traces in zip(batch, _traces_of(batch), strict=True):
            case = found.existing.get(each.case_id) or DraftCase(
                project=project, dataset=dataset, case_id=each.case_id, source=source
            )
            conflict = found.conflicts.get(each.case_id)
            if conflict and conflict.drops_input(into.on_conflict):
                _clear_old_input(case, source, keep_expected=into.on_conflict == "replace_keep_expected")
            stated = conflict.fields_to_apply(into.on_conflict) if conflict else each.stated
            stated = stated | (_fields_from_traces(traces) | {"source": source} if each.subject else {})
            for name, value in _merged(case, stated).items():
                setattr(case, name, value)
            if traces:
                copies[stated["evidence_digest"]] = pack_traces(traces)
            case.content_hash = case_hash(case)
            cases.append(case)
        keys = store_evidence(project, copies)
        for case in cases:
            case.evidence_id = keys.get(case.evidence_digest or "", case.evidence_id)
        # This is an upsert, because `bulk_update` would hold the project's lock for a minute on a full draft.
        DraftCase.across_projects.bulk_create(
            cases, update_conflicts=True, unique_fields=["id"], update_fields=COPIED
        )
    delete_unused_evidence(project, replaced)
    return CasesAdded(
        dataset_id=dataset_id,
        added=len(found.new),
        updated=len(found.updated) - (len(found.conflicts) - skipped),
        replaced=len(found.conflicts) - skipped,
        skipped=skipped,
        unchanged=found.unchanged,
        draft_cases=len(found.existing) + len(found.new),
        url=actor.base_url + page_url(actor, "dataset", dataset_id),
    )


def _traces_of(batch: Sequence[IncomingCase]) -> Iterator[CaseTraces]:
    copies = copy_traces([each.subject for each in batch if each.subject])
    return (next(copies) if each.subject else each.traces or [] for each in batch)


def _fields_from_traces(traces: CaseTraces) -> dict[str, Any]:
    """Read these from the copied spans, because the stored run may have grown since that revision."""
    run_id, protobuf = traces[0]
    first = summarise(run_id, read_spans(protobuf))
    return {
        "input": first.input or None,
        "attributes": first.attributes,
        "evidence_digest": traces_digest(traces),
    }


def _clear_old_input(case: DraftCase, source: str, *, keep_expected: bool) -> None:
    case.input, case.source, case.run_revisions = None, source, {}
    case.evidence_id = case.evidence_digest = case.subject_kind = case.subject_ref = None
    if not keep_expected:
        case.attributes = {}
        for name in EXPECTED:
            setattr(case, name, None)


def _merged(case: DraftCase, stated: dict[str, Any]) -> dict[str, Any]:
    return stated | {"attributes": case.attributes | stated.get("attributes", {})}


def classify_cases(actor: Actor, into: IntoDataset, incoming: Sequence[IncomingCase]) -> ClassifiedCases:
    """Work out what adding these cases would do, and refuse what may not be done. It writes nothing."""
    found = ClassifiedCases(
        existing={case.case_id: case for case in draft_of(actor.project, into.dataset_id)}
    )
    for each in incoming:
        if each.subject:
            refuse_erased(each.subject.rows)
        if (case := found.existing.get(each.case_id)) is None:
            found.new.append(each)
            continue
        refuse_erased_case(case)
        if _differs(case, each.stated):
            found.updated.append(each)
        else:
            found.unchanged += 1
    if (total := len(found.existing) + len(found.new)) > MAX_CASES:
        message = f"The draft would hold {total:,} cases; the limit is {MAX_CASES:,}. Use another dataset."
        raise Refusal("too_many_cases", message)
    copied = [each.subject for each in found.new + found.updated if each.subject]
    if sum(row.span_bytes for subject in copied for row in subject.rows) > MAX_SPAN_BYTES:
        raise Refusal(
            "too_large", f"Their spans are over {MAX_SPAN_BYTES >> 20} MiB. Add fewer at once.", 413
        )
    changes = list(_case_updates(actor.project, found))
    found.conflicts = {each.case.case_id: each for each in changes if each.is_conflict}
    found.overwritten = [each for each in changes if each.overwrites_expectation and not each.is_conflict]
    if found.conflicts and not into.on_conflict:
        raise conflict_refusal(actor, list(found.conflicts.values()))
    if into.on_conflict == "skip":
        found.updated = [each for each in found.updated if each.case_id not in found.conflicts]
    elif into.on_conflict == "replace_keep_expected":
        # A label is hidden by the runs that its case names. Keeping it for another input would show it to
        # their blind reviewers.
        refuse_hidden_labels(actor, [each.case for each in found.conflicts.values() if each.after])
    return found


def _differs(case: DraftCase, stated: dict[str, Any]) -> bool:
    merged = _merged(case, stated)
    return canonical_json(merged) != canonical_json({name: getattr(case, name) for name in merged})


def _case_updates(project: Project, found: ClassifiedCases) -> Iterator[CaseUpdate]:
    for batch in in_batches(found.updated, CASES_A_BATCH):
        recorded = [each for each in batch if each.subject or each.traces]
        keys = [key for each in recorded if (key := found.existing[each.case_id].evidence_id)]
        copies = dict(CaseEvidence.of(project).filter(pk__in=keys).values_list("pk", "packed"))
        for each, traces in zip(batch, _traces_of(batch), strict=True):
            case = found.existing[each.case_id]
            before = [TurnInput(None, case.input)]
            after = [TurnInput(None, each.stated.get("input", case.input))]
            # Compare a row's `input` first, since someone may have edited it and left the spans alone.
            if traces and (each.subject or not replaces_input(case, before, after)):
                after = turns_of(traces)
                if case.evidence_id:
                    before = turns_of(unpack_traces(copies[case.evidence_id]))
            if not replaces_input(case, before, after):
                before, after = [], []
            yield CaseUpdate(
                case,
                each.stated,
                before,
                after,
                has_spans=bool(traces),
                outdated=each.exported_hash not in (None, case.content_hash),
                possible_inputs=unmatched_columns(case, each.stated, each.possible_inputs),
            )


def _changed_expectations(case: DraftCase, stated: dict[str, Any]) -> list[str]:
    return [
        n for n in EXPECTED if n in stated and canonical_json(stated[n]) != canonical_json(getattr(case, n))
    ]


def unmatched_columns(case: DraftCase, stated: dict[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
    """The extra columns of a row without input that suggest a different case, if updating would lose data."""
    other = {
        n: value
        for n, value in columns.items()
        if canonical_json(value) != canonical_json(case.attributes.get(n))
    }
    # A case with no input may keep its real input in an attribute, which must not be overwritten either.
    harms = _changed_expectations(case, stated) or (
        case.input is None and other.keys() & case.attributes.keys()
    )
    # A row whose id is a stored run's id always means that run's case. That cannot happen by chance.
    return other if harms and case.case_id not in case.run_revisions else {}


def turns_of(traces: CaseTraces) -> list[TurnInput]:
    return [TurnInput(run_id, summarise(run_id, read_spans(spans)).input or None) for run_id, spans in traces]


def replaces_input(case: DraftCase, before: Sequence[TurnInput], after: Sequence[TurnInput]) -> bool:
    if len(after) < len(before) or not all(map(_is_same_turn, before, after)):
        return True
    # Extra turns lose no input, but the case's expected values were written without them.
    return len(after) > len(before) and any(getattr(case, name) is not None for name in EXPECTED)


def _is_same_turn(old: TurnInput, new: TurnInput) -> bool:
    if old.run_id and new.run_id and old.run_id != new.run_id:
        return False
    # A recording may fill in an input that was missing, for instance because the root span came late.
    return _trimmed(old.input) == _trimmed(new.input) or (old.input is None and new.run_id is not None)


def _trimmed(text: str | None) -> str:
    """Ignore the line endings and surrounding spaces that a spreadsheet changes."""
    return (text or "").replace("\r\n", "\n").strip()


def conflict_refusal(actor: Actor, conflicts: Sequence[CaseUpdate]) -> Refusal:
    inputs = sum(bool(each.after) for each in conflicts)
    outdated = sum(each.outdated for each in conflicts)
    unclear = sum(bool(each.possible_inputs) for each in conflicts)
    causes = {
        "The draft already holds {} with the same id and another input.": inputs,
        "The file is an export of {} that the draft has changed since.": outdated,
        "The file gives no input, so it may mean other cases than the draft's {} with the same id.": unclear,
    }
    sentences = [cause.format(counted(count, "case")) for cause, count in causes.items() if count]
    sentences += describe_updates(actor, conflicts, None, MOST_IN_A_REFUSAL)
    if outdated:
        sentences.append("To lose nothing, export again and make your edits in that file.")
    if unclear:
        sentences.append("If a column holds the input, name it input.")
    if (inputs or unclear) and "subject_ref" not in conflicts[0].stated:
        sentences.append("If the file's rows are other cases, give them other ids, or remove its id column.")
    return Refusal(INPUT_CONFLICT, " ".join([*sentences, HOW_TO_CHOOSE]), 409, field="on_conflict")


def describe_updates(
    actor: Actor, conflicts: Sequence[CaseUpdate], choice: OnConflict | None, most: int = MOST_IN_A_PREVIEW
) -> Iterator[str]:
    """The draft is quoted only to an actor who may read it."""
    shown, needed = conflicts[:most], {Scope.EVALS_READ, Scope.TRACES_READ}
    if needed <= actor.scopes:
        hidden = cases_with_hidden_labels(actor, [each.case for each in shown])
        for each in shown:
            parts = list(_describe_input(each, choice))
            if choice in ("replace", "replace_keep_expected") or not each.after:
                parts += _describe_expectations(each, choice, each.case.case_id in hidden)
            yield f"Case {quote(each.case.case_id)}: {' '.join(parts)}"
    else:
        ids = ", ".join(quote(each.case.case_id) for each in shown)
        yield f"Ids: {ids}. Seeing how they differ needs evals:read and traces:read."
    if len(conflicts) > most:
        yield f"And {len(conflicts) - most:,} more."


def _describe_input(change: CaseUpdate, choice: OnConflict | None) -> Iterator[str]:
    before, after = change.before, change.after
    if change.outdated:
        yield "it changed after this row was exported."
    if columns := change.possible_inputs:
        held = "none" if change.case.input is None else quote(change.case.input)
        given = first_few([f"{clip(name)} {quote(_text(value))}" for name, value in columns.items()], 3)
        yield f"input {held}{' → none' * change.drops_input(choice)}, and the row has {given}."
    if len(before) != len(after):
        yield f"{counted(len(before), 'turn')} → {len(after)}."
    for number, (old, new) in enumerate(zip(before, after, strict=False), 1):
        if not _is_same_turn(old, new):
            name = "input" if len(before) == len(after) == 1 else f"turn {number}"
            how = "is another run" if old.input == new.input else _before_and_after(old.input, new.input)
            yield f"{name} {how}."
            break


def _describe_expectations(
    change: CaseUpdate, choice: OnConflict | None, label_hidden: bool
) -> Iterator[str]:
    keeps, stated = not (choice == "replace" and change.drops_input(choice)), change.fields_to_apply(choice)
    for name in EXPECTED:
        old, words = getattr(change.case, name), name.replace("_", " ").capitalize()
        new = stated.get(name, old if keeps else None)
        if name == "expected_label" and label_hidden:
            yield f"Its hidden label {'stays' if keeps and name not in stated else 'goes'}."
        elif old != new:
            yield f"{words} {_before_and_after(old, new)}."
        elif old is not None and choice:
            yield f"{words} kept: {quote(_text(old))}."
    if change.case.evidence_id and change.drops_input(choice) and not change.has_spans:
        yield "Its recorded spans go."


def _before_and_after(old: Any, new: Any) -> str:
    """Quote both values. Long texts are quoted from where they begin to differ."""
    start = sum(1 for _ in takewhile(bool, map(operator.eq, _text(old), _text(new))))
    return " → ".join("none" if each is None else quote_around(_text(each), start) for each in (old, new))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

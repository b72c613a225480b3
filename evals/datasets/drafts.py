"""Puts cases into a draft. A case id that is there already is never repeated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from evals.datasets import evidence
from evals.datasets.cases import (
    COPIED,
    EXPECTED,
    MAX_CASES,
    canonical,
    case_hash,
    cases_counted,
    version_hash,
)
from evals.datasets.conflicts import (
    Change,
    Turn,
    choice_needed,
    differences,
    replaces_input,
    turns_of,
    unmatched_columns,
)
from evals.datasets.hiding import refuse_hidden_labels
from evals.datasets.schemas import Added, IntoDataset
from evals.datasets.versions import open_dataset
from evals.models import CaseEvidence, Dataset, DraftCase
from evals.results.subjects import Subject
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.core.pages.routes import page_url
from portal.core.registry.operation import Plan
from portal.runs.erasure.tombstones import refuse_erased
from portal.traces.fragments import read_spans
from portal.traces.summary import summarise
from replayproof.common.refusals import Refusal

MAX_SUBJECTS = 1000
MAX_SPAN_BYTES = 256 * 2**20
CASES_A_BATCH = 100

_ON_CONFLICT = {
    "skip": "It skips {} in conflict with the draft. These changes are not made:",
    "replace": "It replaces {} in conflict with the draft:",
    "replace_keep_expected": "It changes {} in conflict with the draft, and keeps what it can:",
}


@dataclass(frozen=True)
class Incoming:
    case_id: str
    # Only what its source states. The draft keeps the rest, and its other attributes.
    stated: dict[str, Any]
    # At most one of these. A subject's spans are read when the write applies, so previews stay quick.
    subject: Subject | None = None
    traces: evidence.Traces | None = None
    # Of a file's row: the case's hash when it was exported, and its further columns if it has no input.
    exported_hash: str | None = None
    possible_inputs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, subject: Subject, **expected: str) -> "Incoming":
        origin = {"subject_kind": subject.kind.value, "subject_ref": subject.ref}
        return cls(subject.ref, origin | {"run_revisions": subject.run_revisions} | expected, subject)


@dataclass
class Sorted:
    """The incoming cases, by what adding them would do."""

    new: list[Incoming] = field(default_factory=list)
    updated: list[Incoming] = field(default_factory=list)
    unchanged: int = 0
    # By case id. They are among `updated` unless they are skipped.
    conflicts: dict[str, Change] = field(default_factory=dict)
    # The other updates that replace or clear an expected value.
    overwritten: list[Change] = field(default_factory=list)
    held: dict[str, DraftCase] = field(default_factory=dict)


def draft_of(project: Project, dataset_id: str) -> QuerySet[DraftCase]:
    return DraftCase.of(project).filter(dataset__dataset_id=dataset_id)


def refuse_tombstone(case: DraftCase) -> None:
    if case.erasure:
        message = f"The case {case.case_id} cannot change. Remove it from the draft, or leave it out."
        raise Refusal("erased", f"{message} {case.erasure.notice}", 410)


def sort_out(actor: Actor, into: IntoDataset, incoming: Sequence[Incoming]) -> Sorted:
    found = Sorted(held={case.case_id: case for case in draft_of(actor.project, into.dataset_id)})
    for each in incoming:
        if each.subject:
            refuse_erased(each.subject.rows)
        if each.case_id in found.held:
            refuse_tombstone(found.held[each.case_id])
        if each.case_id not in found.held:
            found.new.append(each)
        elif _differs(found.held[each.case_id], each.stated):
            found.updated.append(each)
        else:
            found.unchanged += 1
    if (total := len(found.held) + len(found.new)) > MAX_CASES:
        message = f"The draft would hold {total:,} cases; the limit is {MAX_CASES:,}. Use another dataset."
        raise Refusal("too_many_cases", message)
    copied = [each.subject for each in found.new + found.updated if each.subject]
    if sum(row.span_bytes for subject in copied for row in subject.rows) > MAX_SPAN_BYTES:
        raise Refusal(
            "too_large", f"Their spans are over {MAX_SPAN_BYTES >> 20} MiB. Add fewer at once.", 413
        )
    changes = list(_changes(actor.project, found))
    found.conflicts = {each.case.case_id: each for each in changes if each.is_conflict}
    found.overwritten = [each for each in changes if each.overwrites and not each.is_conflict]
    if found.conflicts and not into.on_conflict:
        raise choice_needed(actor, list(found.conflicts.values()))
    if into.on_conflict == "skip":
        found.updated = [each for each in found.updated if each.case_id not in found.conflicts]
    elif into.on_conflict == "replace_keep_expected":
        # Parted from its runs, a label would no longer be hidden from their blind reviewers.
        refuse_hidden_labels(actor, [each.case for each in found.conflicts.values() if each.after])
    return found


def _changes(project: Project, found: Sorted) -> Iterator[Change]:
    for batch in in_batches(found.updated, CASES_A_BATCH):
        recorded = [each for each in batch if each.subject or each.traces]
        keys = [key for each in recorded if (key := found.held[each.case_id].evidence_id)]
        copies = dict(CaseEvidence.of(project).filter(pk__in=keys).values_list("pk", "packed"))
        for each, traces in zip(batch, _traces(batch), strict=True):
            case = found.held[each.case_id]
            before, after = [Turn(None, case.input)], [Turn(None, each.stated.get("input", case.input))]
            # A file's own `input` counts too, since it may have been edited beside its spans.
            if traces and (each.subject or not replaces_input(case, before, after)):
                after = turns_of(traces)
                before = turns_of(evidence.unpack(copies[case.evidence_id])) if case.evidence_id else before
            yield Change(
                case,
                each.stated,
                *((before, after) if replaces_input(case, before, after) else ([], [])),
                has_spans=bool(traces),
                outdated=each.exported_hash not in (None, case.content_hash),
                possible_inputs=unmatched_columns(case, each.stated, each.possible_inputs),
            )


def _without_old_input(case: DraftCase, source: str, *, keep_expected: bool) -> None:
    case.input, case.source, case.run_revisions = None, source, {}
    case.evidence_id = case.evidence_digest = case.subject_kind = case.subject_ref = None
    if not keep_expected:
        case.attributes = {}
        for name in EXPECTED:
            setattr(case, name, None)


def _merged(case: DraftCase, stated: dict[str, Any]) -> dict[str, Any]:
    return stated | {"attributes": case.attributes | stated.get("attributes", {})}


def _differs(case: DraftCase, stated: dict[str, Any]) -> bool:
    merged = _merged(case, stated)
    return canonical(merged) != canonical({name: getattr(case, name) for name in merged})


def plan_adding(actor: Actor, into: IntoDataset, incoming: Sequence[Incoming]) -> Plan:
    """What every way of adding shares. The difference is among the effects, which no audit row keeps."""
    found, dataset_id = sort_out(actor, into, incoming), into.dataset_id
    is_new = not Dataset.of(actor.project).filter(dataset_id=dataset_id).exists()
    effects = [f"The dataset {dataset_id} is created."] * is_new
    effects.append(f"Its draft gains {cases_counted(len(found.new))}.")
    if updated := [each.case_id for each in found.updated if each.case_id not in found.conflicts]:
        names = ", ".join(updated[:3]) + ", …" * (len(updated) > 3)
        effects.append(f"It updates {cases_counted(len(updated))} that the draft holds: {names}.")
    if found.unchanged:
        effects.append(f"Already there, and not repeated: {cases_counted(found.unchanged)}.")
    proposed, replaced = {"dataset_id": dataset_id}, list(found.overwritten)
    if replaced:
        effects.append(f"It replaces or clears an expected value of {cases_counted(len(replaced))}:")
        effects += differences(actor, replaced, None)
    if into.on_conflict and (conflicts := list(found.conflicts.values())):
        effects.append(_ON_CONFLICT[into.on_conflict].format(cases_counted(len(conflicts))))
        effects += differences(actor, conflicts, into.on_conflict)
        if into.on_conflict != "skip":
            replaced += conflicts
    if replaced:
        # So that a confirmation replaces only the cases that its preview showed, as they were then.
        proposed["replaced_cases_hash"] = version_hash(each.case.content_hash for each in replaced)
    return Plan(before=None, proposed=proposed, effects=[*effects, "No frozen version changes."])


def add_to_draft(actor: Actor, into: IntoDataset, incoming: Sequence[Incoming], source: str) -> Added:
    project, dataset_id = actor.project, into.dataset_id
    dataset, found = open_dataset(actor, dataset_id), sort_out(actor, into, incoming)
    skipped = len(found.conflicts) if into.on_conflict == "skip" else 0
    replaced = [found.held[each.case_id].evidence_id for each in found.updated]
    for batch in in_batches(found.new + found.updated, CASES_A_BATCH):
        cases, copies = [], {}
        for each, traces in zip(batch, _traces(batch), strict=True):
            case = found.held.get(each.case_id) or DraftCase(
                project=project, dataset=dataset, case_id=each.case_id, source=source
            )
            conflict = found.conflicts.get(each.case_id)
            if conflict and conflict.drops_input(into.on_conflict):
                _without_old_input(case, source, keep_expected=into.on_conflict == "replace_keep_expected")
            stated = conflict.taken(into.on_conflict) if conflict else each.stated
            stated = stated | (_recorded(traces) | {"source": source} if each.subject else {})
            for name, value in _merged(case, stated).items():
                setattr(case, name, value)
            if traces:
                copies[stated["evidence_digest"]] = evidence.pack(traces)
            case.content_hash = case_hash(case)
            cases.append(case)
        keys = evidence.keep(project, copies)
        for case in cases:
            case.evidence_id = keys.get(case.evidence_digest or "", case.evidence_id)
        # An upsert: `bulk_update` would hold the project's lock for a minute on a full draft.
        DraftCase.across_projects.bulk_create(
            cases, update_conflicts=True, unique_fields=["id"], update_fields=COPIED
        )
    evidence.drop_unused(project, replaced)
    return Added(
        dataset_id=dataset_id,
        added=len(found.new),
        updated=len(found.updated) - (len(found.conflicts) - skipped),
        replaced=len(found.conflicts) - skipped,
        skipped=skipped,
        unchanged=found.unchanged,
        draft_cases=len(found.held) + len(found.new),
        url=actor.base_url + page_url(actor, "dataset", dataset_id),
    )


def _traces(batch: Sequence[Incoming]) -> Iterator[evidence.Traces]:
    copies = evidence.copy_traces([each.subject for each in batch if each.subject])
    return (next(copies) if each.subject else each.traces or [] for each in batch)


def _recorded(traces: evidence.Traces) -> dict[str, Any]:
    """From the copy, not the run's row, which may have grown since the revision that was copied."""
    run_id, protobuf = traces[0]
    first = summarise(run_id, read_spans(protobuf))
    return {
        "input": first.input or None,
        "attributes": first.attributes,
        "evidence_digest": evidence.digest_of(traces),
    }

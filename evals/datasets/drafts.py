"""Puts cases into a draft. A case id that is there already is updated, never repeated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from evals.datasets import evidence
from evals.datasets.cases import COPIED, MAX_CASES, canonical, case_hash, cases_counted
from evals.datasets.schemas import Added
from evals.datasets.versions import open_dataset
from evals.models import Dataset, DraftCase
from evals.subjects import Subject
from portal.core.actors import Actor
from portal.core.batches import in_batches
from portal.core.models import Project
from portal.core.pages.addresses import page_url
from portal.core.refusals import Refusal
from portal.runs.erasure.tombstones import refuse_erased
from portal.traces.build import summarise
from portal.traces.fragments import read_spans

MAX_SUBJECTS = 1000
MAX_SPAN_BYTES = 256 * 2**20
CASES_A_BATCH = 100


@dataclass(frozen=True)
class Incoming:
    case_id: str
    # Only what its source states. The draft keeps the rest, and its other attributes.
    stated: dict[str, Any]
    # At most one of these. A subject's spans are read when the write applies, so previews stay quick.
    subject: Subject | None = None
    traces: evidence.Traces | None = None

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
    held: dict[str, DraftCase] = field(default_factory=dict)


def draft_of(project: Project, dataset_id: str) -> QuerySet[DraftCase]:
    return DraftCase.of(project).filter(dataset__dataset_id=dataset_id)


def refuse_tombstone(case: DraftCase) -> None:
    if case.erasure:
        message = f"The case {case.case_id} cannot change. Remove it from the draft, or leave it out."
        raise Refusal("erased", f"{message} {case.erasure.notice}", 410)


def sort_out(project: Project, dataset_id: str, incoming: Sequence[Incoming]) -> Sorted:
    found = Sorted(held={case.case_id: case for case in draft_of(project, dataset_id)})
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
    return found


def _merged(case: DraftCase, stated: dict[str, Any]) -> dict[str, Any]:
    return stated | {"attributes": case.attributes | stated.get("attributes", {})}


def _differs(case: DraftCase, stated: dict[str, Any]) -> bool:
    merged = _merged(case, stated)
    return canonical(merged) != canonical({name: getattr(case, name) for name in merged})


def effects_of_adding(project: Project, dataset_id: str, incoming: Sequence[Incoming]) -> list[str]:
    found = sort_out(project, dataset_id, incoming)
    is_new = not Dataset.of(project).filter(dataset_id=dataset_id).exists()
    effects = [f"The dataset {dataset_id} is created."] * is_new
    effects.append(f"Its draft gains {cases_counted(len(found.new))}.")
    if found.updated:
        names = ", ".join(each.case_id for each in found.updated[:3]) + ", …" * (len(found.updated) > 3)
        effects.append(f"It updates {cases_counted(len(found.updated))} that the draft holds: {names}.")
    if found.unchanged:
        effects.append(f"Already there, and not repeated: {cases_counted(found.unchanged)}.")
    return [*effects, "No frozen version changes."]


def add_to_draft(actor: Actor, dataset_id: str, incoming: Sequence[Incoming], source: str) -> Added:
    project, dataset = actor.project, open_dataset(actor, dataset_id)
    found = sort_out(project, dataset_id, incoming)
    replaced = [found.held[each.case_id].evidence_id for each in found.updated]
    for batch in in_batches(found.new + found.updated, CASES_A_BATCH):
        cases, copies = [], {}
        for each, traces in zip(batch, _traces(batch), strict=True):
            case = found.held.get(each.case_id) or DraftCase(
                project=project, dataset=dataset, case_id=each.case_id, source=source
            )
            stated = each.stated | (_recorded(traces) | {"source": source} if each.subject else {})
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
        updated=len(found.updated),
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

"""Erase a person's data from dataset cases.

A case that holds an erased run becomes a tombstone, in the draft and in every version. So does a case without
spans that is known to be about the erased person. Any other case only has the person's id replaced.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any

from django.db.models import QuerySet

from evals.datasets.cases import EXPECTED, case_hash, unpack_traces, version_hash
from evals.models import (
    BackfillBatch,
    Binding,
    CaseEvidence,
    Dataset,
    DatasetItem,
    DatasetVersion,
    DraftCase,
    Experiment,
    Result,
    Unmeasurable,
    Variant,
)
from evals.results.erasers import without_text
from evals.scoring.scorer import Expectation, attribute_of
from portal.core.models import Project
from portal.core.registry.receipts import digest
from portal.runs.erasure.erasers import WHOLE_ROWS, ScanEraser, ScanStage, eraser
from portal.runs.erasure.id_matcher import FieldOrigin, IdKind, is_email_address, is_unmistakable
from portal.runs.erasure.targets import CASE, COPY, LABEL, NAMESAKES, RUN, Targets
from portal.traces.conversations import session_conversation_id
from portal.traces.fragments import read_spans
from portal.traces.summary import summarise

_EMPTIED = ("input", *EXPECTED, "evidence", "evidence_digest", "subject_kind", "subject_ref")
_CLEARED = (*_EMPTIED, "case_id", "attributes", "source", "content_hash", "erasure")

_ERASED_WHOLE, _LOSE_THE_ID = "cases that are erased whole", "cases that lose only the id"

StoredCase = DraftCase | DatasetItem


def _title(case: StoredCase) -> str:
    where = f"the draft of {case.dataset}" if isinstance(case, DraftCase) else case.version
    return f"{case.case_id} in {where}"


def belongs_to_erased(targets: Targets, case: StoredCase) -> bool:
    """Whether a case without spans was made from an erased run, or is about the erased person."""
    name = case.case_id
    if targets.identifies(case.attributes):
        return True
    if name not in targets.private and name not in targets.runs:
        return False
    recorded = name in targets.runs or name in targets.conversations or targets.has(LABEL, name)
    return (
        (is_unmistakable(name) if recorded else is_email_address(name))
        or targets.has(COPY, digest(name, case.input))
        or _made_from_the_id(targets, case)
    )


def _made_from_the_id(targets: Targets, case: StoredCase) -> bool:
    """Whether an experiment made this case from the value of an attribute that names the erased person."""
    if case.input or case.attributes:
        return False
    dataset = case.dataset_id if isinstance(case, DraftCase) else case.version.dataset_id
    variants = Variant.of(targets.project).filter(experiment__dataset_version__dataset=dataset)
    pairs = variants.values_list("case_attribute", "experiment__case_attribute")
    values = {name: case.case_id for own, usual in pairs if (name := own or usual)}
    return case.case_id in targets.private and targets.is_named_in(values, FieldOrigin.FILTER)


def _without_ids(targets: Targets, case: StoredCase) -> dict[str, Any]:
    new = {name: targets.scrub_typed(getattr(case, name)) for name in ("input", *EXPECTED, "attributes")}
    new["case_id"] = targets.scrub(case.case_id, "case_id", cases=False)
    return {name: value for name, value in new.items() if value != getattr(case, name)}


def _expectation_digest(case: StoredCase, parts: list[str]) -> str:
    return Expectation(**{part: getattr(case, part) for part in parts}).digest


def _typed_fields(case: StoredCase) -> Iterator[str]:
    """Name each value that people typed into this case, for the preview to count."""
    whose = "draft cases'" if isinstance(case, DraftCase) else "frozen cases'"
    if case.input and not case.evidence_id:
        yield f"{whose} inputs"
    for name in EXPECTED:
        if getattr(case, name) is not None:
            yield f"{whose} {name.replace('_', ' ').removesuffix('s')}s"


class _CaseEraser(ScanEraser[Any]):
    clears = {
        CaseEvidence: (WHOLE_ROWS,),
        DraftCase: _CLEARED,
        DatasetItem: (*_CLEARED, "expectation_digests"),
        DatasetVersion: ("content_hash", "frozen_hash"),
        Binding: ("case_id",),
        Result: ("checks", "expectation"),
        Unmeasurable: (WHOLE_ROWS,),
        BackfillBatch: ("expectations",),
    }

    def make_tombstone(self, targets: Targets, case: StoredCase) -> None:
        notice, case_id = targets.erasure.notice, targets.alias(case.case_id)
        # The notice goes into the case's own columns, so that every list, comparison and export shows it.
        values = {"case_id": case_id, "attributes": {"erased": notice}, "source": notice}
        self.rewrite(case, dict.fromkeys(_EMPTIED) | values | {"erasure": targets.erasure})

    def rewrite(self, case: StoredCase, values: dict[str, Any]) -> None:
        new = copy(case)
        for name, value in values.items():
            setattr(new, name, value)
        self.redact_row(case, **values, content_hash=case_hash(new))
        if isinstance(case, DraftCase):
            return
        digests = self._update_experiments(case, new)
        if new.erasure_id:
            self.redact_row(case, expectation_digests=digests)
        version = DatasetVersion.across_projects.get(pk=case.version_id)
        now = version_hash(version.items.values_list("content_hash", flat=True))
        self.redact_row(version, content_hash=now, frozen_hash=version.frozen_hash or version.content_hash)

    def _update_experiments(self, case: DatasetItem, new: StoredCase) -> dict[str, str]:
        """Update the experiments on this case, and return each evaluator's digest of its old expectation."""
        digests = {}
        for experiment in Experiment.across_projects.filter(dataset_version=case.version_id):
            bound = Binding.across_projects.filter(variant__experiment=experiment, case_id=case.case_id)
            for backfill in experiment.backfills.select_related("evaluator"):
                if parts := [attribute_of(part) for part in backfill.evaluator.scorer.expects]:
                    old, now = _expectation_digest(case, parts), _expectation_digest(new, parts)
                    digests[backfill.evaluator.handle] = old
                    if new.erasure_id or now != old:
                        self._erase_quoted_expectation(
                            bound, old, backfill.batches.filter(expectations__isnull=False)
                        )
                    if now != old and not new.erasure_id:
                        # An experiment finds its results by this digest, so they move to the new one.
                        results = Result.across_projects.filter(
                            run__in=bound.values("run"), evaluator=backfill.evaluator
                        )
                        scored = results.filter(expectation=now).values("run")
                        self.redact(results.filter(expectation=old).exclude(run__in=scored), expectation=now)
            self.redact(bound, case_id=new.case_id)
        return digests

    def _erase_quoted_expectation(
        self, bound: QuerySet[Binding], expectation: str, batches: QuerySet[BackfillBatch]
    ) -> None:
        # Batches go first. A worker that holds one has then stored its results already, or will discard them.
        run_ids = set(bound.values_list("run__run_id", flat=True))
        for batch in batches:
            if run_ids & (expected := batch.expectations or {}).keys():
                kept = {ref: expected[ref] for ref in expected.keys() - run_ids}
                self.redact_row(batch, expectations=kept or None)
        compared = {"run__in": bound.values("run"), "expectation": expectation}
        for result in Result.across_projects.filter(**compared):
            self.redact_row(result, checks=without_text(result))
        self.delete(Unmeasurable.across_projects.filter(**compared))


@eraser
class RecordedCaseEraser(_CaseEraser):
    """Searches the cases' own spans, because their runs may have expired or come from another project."""

    place = "dataset cases"
    stage = ScanStage.RECORDINGS
    rows_a_batch = 25

    def rows(self, project: Project) -> QuerySet[CaseEvidence]:
        return CaseEvidence.of(project)

    def holds(self, targets: Targets, row: CaseEvidence) -> int:
        traces = unpack_traces(row.packed)
        if not (targets.users or targets.conversations or any(name in targets.runs for name, _ in traces)):
            return 0
        runs = [summarise(run_id, read_spans(protobuf)) for run_id, protobuf in traces]
        erased = [run for run in runs if targets.covers(run.run_id, run.session_id, run.user_id)]
        if not erased:
            return 0
        if targets.users:
            erased += [run for run in runs if run.user_id is None]
        targets.add(RUN, (run.run_id for run in erased))
        if all(run.run_id in targets.runs for run in runs):
            sessions = [run.session_id for run in runs if run.session_id]
            targets.add(LABEL, [*sessions, *map(session_conversation_id, sessions)])
        cases = self._cases(row)
        targets.add(CASE, targets.private & {case.case_id for case in cases})
        targets.add(COPY, (digest(case.case_id, case.input) for case in cases))
        return len(cases)

    def typed(self, targets: Targets, row: CaseEvidence) -> list[str]:
        return [what for case in self._cases(row) for what in _typed_fields(case)]

    def named(self, targets: Targets, row: CaseEvidence) -> list[tuple[str, str]]:
        return [(_ERASED_WHOLE, _title(case)) for case in self._cases(row)]

    def _cases(self, row: CaseEvidence) -> list[StoredCase]:
        return [
            *DraftCase.across_projects.filter(evidence=row),
            *DatasetItem.across_projects.filter(evidence=row),
        ]

    def erase(self, targets: Targets, row: CaseEvidence) -> None:
        for case in self._cases(row):
            self.make_tombstone(targets, case)
        self.delete(CaseEvidence.across_projects.filter(pk=row.pk))


class _UnrecordedCaseEraser(_CaseEraser):
    stage = ScanStage.CASES

    def holds(self, targets: Targets, row: StoredCase) -> int:
        if not belongs_to_erased(targets, row):
            return bool(_without_ids(targets, row))
        targets.add(CASE, targets.private & {row.case_id})
        return 1

    def typed(self, targets: Targets, row: StoredCase) -> list[str]:
        if belongs_to_erased(targets, row):
            return list(_typed_fields(row))
        return ["ids in cases that otherwise stay"]

    def named(self, targets: Targets, row: StoredCase) -> list[tuple[str, str]]:
        return [(_ERASED_WHOLE if belongs_to_erased(targets, row) else _LOSE_THE_ID, _title(row))]

    def erase(self, targets: Targets, row: StoredCase) -> None:
        if belongs_to_erased(targets, row):
            self.make_tombstone(targets, row)
        else:
            self.rewrite(row, _without_ids(targets, row))


@eraser
class UnrecordedDraftCaseEraser(_UnrecordedCaseEraser):
    place = "draft cases with no recording"

    def rows(self, project: Project) -> QuerySet[DraftCase]:
        return DraftCase.of(project).filter(evidence=None, erasure=None)


@eraser
class UnrecordedFrozenCaseEraser(_UnrecordedCaseEraser):
    place = "frozen cases with no recording"

    def rows(self, project: Project) -> QuerySet[DatasetItem]:
        return DatasetItem.of(project).filter(evidence=None, erasure=None)


def _other_cases(cases: QuerySet[Any], name: str) -> QuerySet[Any]:
    """Leaves out the copy of the erased conversation itself, which still exists during a preview."""
    return cases.filter(case_id=name, erasure=None).exclude(subject_ref=name)


# A case or a dataset can have the same name as a short user id by chance, and must keep that name.
NAMESAKES += [
    (IdKind.CASE, lambda project, name: _other_cases(DraftCase.of(project), name)),
    (IdKind.CASE, lambda project, name: _other_cases(DatasetItem.of(project), name)),
    (IdKind.OTHER, lambda project, name: Dataset.of(project).filter(dataset_id=name)),
]

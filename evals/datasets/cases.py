"""What one case holds: its hashed content, its expected calls and label, and its own copy of the spans."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Annotated, Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pydantic import Field

from evals.models import CaseEvidence, DatasetItem, DraftCase
from evals.models.datasets import CaseFields
from evals.results.blind_review import hidden_among
from evals.results.subjects import Subject
from evals.scoring.config import MAX_ITEMS, ConfigModel, InvalidConfig, read_config
from evals.scoring.tool_calls.checks import CallPattern
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs import storage
from portal.runs.models import StoredFragment, StoredRun
from replayproof.common.refusals import Refusal

MAX_CASES = 10_000

EXPECTED = ("expected_output", "expected_calls", "expected_label")
# What a case's hash covers, besides its id. Equal cases must have equal hashes in any project.
CONTENT = ("input", *EXPECTED, "attributes", "evidence_digest")
PROVENANCE = ("source", "subject_kind", "subject_ref", "run_revisions")
COPIED = ("case_id", *CONTENT, *PROVENANCE, "evidence_id", "content_hash")

HOW_TO_WRITE_CALLS = (
    'Give tool names with commas between, or JSON such as [{"tool": "refund", "arguments": {"id": 7}}].'
)

# Each run's id and its spans as an OTLP export request, oldest run first.
CaseTraces = list[tuple[str, bytes]]


def canonical_json(value: Any) -> str:
    return json.dumps(_whole_numbers(value), sort_keys=True, separators=(",", ":"))


def _whole_numbers(value: Any) -> Any:
    """Turn 1.0 into 1, because JSON does not tell them apart and PostgreSQL returns 1e20 as an integer."""
    if isinstance(value, dict):
        return {key: _whole_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(inner) for inner in value]
    return int(Decimal(repr(value))) if isinstance(value, float) and value.is_integer() else value


def case_hash(case: CaseFields) -> str:
    content = {name: getattr(case, name) for name in ("case_id", *CONTENT)}
    return hashlib.sha256(canonical_json(content).encode()).hexdigest()


def version_hash(case_hashes: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(case_hashes)).encode()).hexdigest()


def changed_fields(before: CaseFields, after: CaseFields) -> list[str]:
    return [
        name.removesuffix("_digest")
        for name in CONTENT
        if canonical_json(getattr(before, name)) != canonical_json(getattr(after, name))
    ]


class _ExpectedCalls(ConfigModel):
    expected_calls: Annotated[list[CallPattern], Field(max_length=MAX_ITEMS)]


def read_expected_calls(given: Any) -> list[dict[str, Any]]:
    """Parse tool names or JSON, and validate them like a trajectory rule's steps. Raises ValueError."""
    if isinstance(given, str):
        given = _calls_from_text(given.strip())
    listed = given if isinstance(given, list) else [given]
    calls = [{"tool": call} if isinstance(call, str) else call for call in listed]
    try:
        checked = read_config(_ExpectedCalls, json.dumps({"expected_calls": calls}, ensure_ascii=False))
    except InvalidConfig as error:
        problem = str(error).removeprefix("config_json").lstrip(".: ")
        raise ValueError(f"{problem} {HOW_TO_WRITE_CALLS}") from None
    return [call.model_dump(exclude_defaults=True) for call in checked.expected_calls]


def _calls_from_text(text: str) -> Any:
    if text.startswith(("[", "{")):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"The expected calls are not valid JSON ({error}). {HOW_TO_WRITE_CALLS}"
            ) from None
    names = [name.strip() for name in re.split(r"[,;\n]", text) if name.strip()]
    if not names or not all(re.fullmatch(r"[\w.:/-]+", name) for name in names):
        raise ValueError(f"The expected calls are not a list of tools. {HOW_TO_WRITE_CALLS}")
    return names


def cases_with_hidden_labels(actor: Actor, cases: Sequence[CaseFields]) -> set[str]:
    """An expected label is often what other reviewers said, so it is hidden from a blind reviewer."""
    labelled = [case for case in cases if case.expected_label is not None]
    hidden = hidden_among(actor, {run_id for case in labelled for run_id in case.run_revisions})
    return {case.case_id for case in labelled if not hidden.isdisjoint(case.run_revisions)}


def refuse_hidden_labels(actor: Actor, cases: Sequence[CaseFields]) -> None:
    if cases_with_hidden_labels(actor, cases):
        message = (
            "This would show the expected label of a case that you have yet to review blind. "
            "Finish your part in that queue, or ask someone else."
        )
        raise Refusal("label_hidden", message, 403)


def case_traces(case: CaseFields) -> CaseTraces:
    """When reading many cases, use `select_related("evidence")`."""
    return unpack_traces(case.evidence.packed) if case.evidence else []


def copy_traces(subjects: Sequence[Subject]) -> Iterator[CaseTraces]:
    """Read the spans only up to the revisions that the subjects' rows were loaded at."""
    stored: dict[int, list[tuple[int, bytes | memoryview]]] = defaultdict(list)
    fragments = StoredFragment.objects.filter(run__in=[row.pk for one in subjects for row in one.rows])
    for key, revision, data in fragments.order_by("revision").values_list("run", "revision", "data"):
        stored[key].append((revision, data))

    def joined(row: StoredRun) -> bytes:
        # Concatenated protobuf export requests parse as a single one.
        return b"".join(
            storage.decode_fragment(data) for revision, data in stored[row.pk] if revision <= row.revision
        )

    for subject in subjects:
        yield [(row.run_id, joined(row)) for row in subject.rows]


def traces_digest(traces: CaseTraces) -> str:
    """A hash that does not depend on how the spans were ordered, batched or repeated when they arrived."""
    runs = [[run_id, sorted(set(_span_digests(protobuf)))] for run_id, protobuf in traces]
    return hashlib.sha256(json.dumps(runs).encode()).hexdigest()


def _span_digests(protobuf: bytes) -> Iterator[str]:
    for group in ExportTraceServiceRequest.FromString(protobuf).resource_spans:
        resource = hashlib.sha256(group.resource.SerializeToString(deterministic=True)).digest()
        for scope_spans in group.scope_spans:
            for span in scope_spans.spans:
                yield hashlib.sha256(resource + span.SerializeToString(deterministic=True)).hexdigest()


def pack_traces(traces: CaseTraces) -> bytes:
    """Compress the traces for storage: a JSON line with each run's id and size, followed by the runs."""
    index = json.dumps([[run_id, len(protobuf)] for run_id, protobuf in traces]).encode()
    return storage.encode_fragment(b"".join([index, b"\n", *(protobuf for _, protobuf in traces)]))


def unpack_traces(packed: bytes | memoryview) -> CaseTraces:
    index, _, joined = storage.decode_fragment(packed).partition(b"\n")
    traces, start = [], 0
    for run_id, size in json.loads(index):
        traces.append((run_id, joined[start : start + size]))
        start += size
    return traces


def store_evidence(project: Project, packed_by_digest: dict[str, bytes]) -> dict[str, int]:
    """Store the packed traces that the project does not have yet, and return each digest's primary key."""
    CaseEvidence.across_projects.bulk_create(
        (CaseEvidence(project=project, digest=key, packed=data) for key, data in packed_by_digest.items()),
        batch_size=200,
        ignore_conflicts=True,
    )
    return dict(CaseEvidence.of(project).filter(digest__in=packed_by_digest).values_list("digest", "pk"))


def delete_unused_evidence(project: Project, keys: Iterable[int | None]) -> None:
    unused = {key for key in keys if key}
    for model in (DraftCase, DatasetItem):
        unused -= set(model.of(project).filter(evidence__in=unused).values_list("evidence", flat=True))
    CaseEvidence.of(project).filter(pk__in=unused).only("pk").delete()

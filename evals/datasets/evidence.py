"""A case's own copy of its runs' spans, which late spans and retention cannot reach."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from evals.models import CaseEvidence, DatasetItem, DraftCase
from evals.results.subjects import Subject
from portal.core.models import Project
from portal.runs import storage
from portal.runs.models import StoredFragment, StoredRun

# Each run's id and its spans as an OTLP export request, oldest run first.
Traces = list[tuple[str, bytes]]


def copy_traces(subjects: Sequence[Subject]) -> Iterator[Traces]:
    """Each subject's spans, at the revisions that its rows name."""
    stored: dict[int, list[tuple[int, bytes | memoryview]]] = defaultdict(list)
    fragments = StoredFragment.objects.filter(run__in=[row.pk for one in subjects for row in one.rows])
    for key, revision, data in fragments.order_by("revision").values_list("run", "revision", "data"):
        stored[key].append((revision, data))

    def joined(row: StoredRun) -> bytes:
        # Export requests end to end are one export request.
        return b"".join(
            storage.decode_fragment(data) for revision, data in stored[row.pk] if revision <= row.revision
        )

    for subject in subjects:
        yield [(row.run_id, joined(row)) for row in subject.rows]


def digest_of(traces: Traces) -> str:
    """The same however the spans were ordered, batched or repeated on their way in."""
    runs = [[run_id, sorted(set(_span_digests(protobuf)))] for run_id, protobuf in traces]
    return hashlib.sha256(json.dumps(runs).encode()).hexdigest()


def _span_digests(protobuf: bytes) -> Iterator[str]:
    for group in ExportTraceServiceRequest.FromString(protobuf).resource_spans:
        resource = hashlib.sha256(group.resource.SerializeToString(deterministic=True)).digest()
        for scope_spans in group.scope_spans:
            for span in scope_spans.spans:
                yield hashlib.sha256(resource + span.SerializeToString(deterministic=True)).hexdigest()


def pack(traces: Traces) -> bytes:
    """A line of JSON with each run's id and size, then the runs end to end."""
    index = json.dumps([[run_id, len(protobuf)] for run_id, protobuf in traces]).encode()
    return storage.encode_fragment(b"".join([index, b"\n", *(protobuf for _, protobuf in traces)]))


def unpack(packed: bytes | memoryview) -> Traces:
    index, _, joined = storage.decode_fragment(packed).partition(b"\n")
    traces, start = [], 0
    for run_id, size in json.loads(index):
        traces.append((run_id, joined[start : start + size]))
        start += size
    return traces


def keep(project: Project, packed_by_digest: dict[str, bytes]) -> dict[str, int]:
    """Stores the copies that are new. Gives each digest's primary key."""
    CaseEvidence.across_projects.bulk_create(
        (CaseEvidence(project=project, digest=key, packed=data) for key, data in packed_by_digest.items()),
        batch_size=200,
        ignore_conflicts=True,
    )
    return dict(CaseEvidence.of(project).filter(digest__in=packed_by_digest).values_list("digest", "pk"))


def drop_unused(project: Project, keys: Iterable[int | None]) -> None:
    """Of these copies, deletes those that no draft or version holds any more."""
    unused = {key for key in keys if key}
    for model in (DraftCase, DatasetItem):
        unused -= set(model.of(project).filter(evidence__in=unused).values_list("evidence", flat=True))
    CaseEvidence.of(project).filter(pk__in=unused).only("pk").delete()

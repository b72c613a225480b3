"""Find the traces that hold a secret, which stay on this machine when secrets are redacted."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from evals.scoring.tool_calls.identifiers import leaves
from portal.traces.fragments import Fragment, split_by_trace
from portal.traces.spool import GatheredRuns
from portal.traces.values import structured
from replayproof.common.refusals import Refusal
from replays.engine.files import read_lines
from replays.engine.importer.conversations import load_conversation, runs_by_conversation
from replays.engine.importer.secrets import Redaction, find_secrets
from replays.engine.scenes.folders import OBSERVATIONS, PRODUCTION


def secrets_in_spans(gathered: GatheredRuns) -> dict[str, str]:
    """Search the raw spans, which hold more than a scene does, such as a request's headers."""
    found: dict[str, str] = {}
    for _, fragment in _fragments(gathered):
        found |= find_secrets(_values(fragment))
    return found


def secrets_in_scene(folder: Path) -> dict[str, str]:
    """Search an existing scene, which may hold turns that this input lacks."""
    found: dict[str, str] = {}
    for name in (PRODUCTION, OBSERVATIONS):
        with suppress(Refusal):
            found |= find_secrets([record for _, record in read_lines(folder / name)])
    return found


def runs_to_withhold(gathered: GatheredRuns, clean: Redaction) -> list[str]:
    """All runs of each conversation with a secret. A portal would score a partial one as if complete."""
    holding = {run_id for run_id, fragment in _fragments(gathered) if clean.changes(_values(fragment))}
    return [
        run_id
        for _, run_ids in runs_by_conversation(gathered)
        # A streamed answer has its secret in pieces until the run is built.
        if holding.intersection(run_ids) or clean.changes(asdict(load_conversation(gathered, run_ids)))
        for run_id in run_ids
    ]


@contextmanager
def without_runs(gathered: GatheredRuns, run_ids: Collection[str]) -> Iterator[GatheredRuns]:
    if not run_ids:
        yield gathered
        return
    with tempfile.TemporaryFile() as spool:
        rest = GatheredRuns(spool)
        for run_id, fragment in _fragments(gathered):
            if run_id not in run_ids:
                rest.add(run_id, fragment)
        yield rest


def _fragments(gathered: GatheredRuns) -> Iterator[tuple[str, Fragment]]:
    for body in gathered.requests():
        yield from split_by_trace(ExportTraceServiceRequest.FromString(body)).fragments.items()


def _values(fragment: Fragment) -> list[Any]:
    """All that would be sent, and also what its JSON text says once it is decoded."""
    values = _plain(ExportTraceServiceRequest.FromString(fragment.to_bytes()))
    return [values, *(inner for _, leaf in leaves(values) if (inner := structured(leaf)) is not leaf)]


def _plain(value: Any) -> Any:
    if isinstance(value, KeyValue):
        # A secret is known by the end of its name, as in http.request.header.authorization.
        return [value.key, {value.key.rpartition(".")[2]: _plain(value.value)}]
    if isinstance(value, AnyValue) and value.HasField("int_value"):
        return value.int_value
    if isinstance(value, Message):
        return [_plain(item) for _, item in value.ListFields()]
    if isinstance(value, bytes | str):
        # Bytes are searched as UTF-8. `decode_text` would take binary data that begins with NUL for UTF-16.
        return value if isinstance(value, str) else value.decode(errors="replace")
    return None if isinstance(value, int | float) else [_plain(item) for item in value]

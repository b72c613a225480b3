"""Sends trace files to the portal's OTLP receiver, in batches."""

import gzip
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import httpx
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from portal.traces.files import read_requests
from portal.traces.fragments import split_by_trace
from replayproof.cli.client import connect, refused, send, unexpected
from replayproof.cli.output import Failure

BATCH_BYTES = 4 * 2**20
PROTOBUF = "application/x-protobuf"
RETRYABLE = {429, 502, 503, 504}
RETRY_SECONDS = (1, 2, 4, 8)


@dataclass
class Sent:
    run_ids: set[str] = field(default_factory=set)
    spans: int = 0
    rejected: int = 0
    warnings: list[str] = field(default_factory=list)

    def reject(self, spans: int, reason: str) -> None:
        if spans:
            self.rejected += spans
            self.warnings.append(f"{spans:,} span(s) were rejected: {reason}")


def upload_files(paths: Sequence[Path], project: str | None = None) -> Sent:
    for path in paths:
        # A mistyped name or a wrong file stops the command before anything is sent.
        next(read_requests(path, lambda warning: None), None)
    sent = Sent()
    columns = BarColumn(), TextColumn("{task.completed:,.0f} spans sent")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with connect() as client, bar:
        client.params = httpx.QueryParams({"project_id": project} if project else {})
        task = bar.add_task("", total=None)
        for body in _batches(paths, sent):
            partial = _post(client, body).partial_success
            sent.spans -= partial.rejected_spans
            sent.reject(partial.rejected_spans, partial.error_message)
            bar.update(task, completed=sent.spans)
    if not sent.spans:
        raise Failure("not_traces", " ".join(["No span could be stored.", *sent.warnings]))
    return sent


def _batches(paths: Sequence[Path], sent: Sent) -> Iterator[bytes]:
    body = bytearray()
    for path in paths:
        for request in read_requests(path, sent.warnings.append):
            batch = split_by_trace(request)
            sent.reject(batch.rejected, " ".join(batch.reasons))
            for run_id, fragment in batch.fragments.items():
                data = fragment.to_bytes()
                if body and len(body) + len(data) > BATCH_BYTES:
                    yield bytes(body)
                    body.clear()
                # Protobuf messages that follow each other read as one.
                body += data
                sent.run_ids.add(run_id)
                sent.spans += len(fragment.keys)
    if body:
        yield bytes(body)


def _post(client: httpx.Client, body: bytes) -> ExportTraceServiceResponse:
    headers = {"Content-Type": PROTOBUF, "Content-Encoding": "gzip"}
    packed = gzip.compress(body, compresslevel=1)
    for pause in (*RETRY_SECONDS, None):
        response = send(client, "POST", "/v1/traces", content=packed, headers=headers)
        if response.status_code not in RETRYABLE or pause is None:
            break
        time.sleep(pause)
    if response.headers.get("Content-Type") != PROTOBUF:
        raise unexpected(response)
    if response.is_success:
        return ExportTraceServiceResponse.FromString(response.content)
    code, _, message = Status.FromString(response.content).message.partition(": ")
    raise refused(code, message)

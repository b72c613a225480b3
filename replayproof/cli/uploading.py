"""Sends trace files to the portal's OTLP receiver, in batches."""

import gzip
import time
from dataclasses import dataclass, field

import httpx
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from portal.traces.spool import GatheredRuns
from replayproof.cli.client import connect, refused, send, unexpected
from replayproof.cli.progress import progress_bar
from replayproof.common.refusals import Refusal

PROTOBUF = "application/x-protobuf"
RETRYABLE = {429, 502, 503, 504}
RETRY_SECONDS = (1, 2, 4, 8)


@dataclass
class Sent:
    runs: int
    spans: int
    rejected: int
    # What the portal refused. What reading skipped is in `Gathered.warnings`.
    warnings: list[str] = field(default_factory=list)


def upload_gathered(gathered: GatheredRuns, project: str | None = None) -> Sent:
    sent = Sent(len(gathered), gathered.span_count, gathered.rejected)
    with connect() as client, progress_bar("Sending") as show:
        client.params = httpx.QueryParams({"project_id": project} if project else {})
        done = 0
        for body in gathered.requests():
            partial = _post(client, body).partial_success
            if partial.rejected_spans:
                sent.spans -= partial.rejected_spans
                sent.rejected += partial.rejected_spans
                sent.warnings.append(
                    f"{partial.rejected_spans:,} span(s) were rejected: {partial.error_message}"
                )
            done += len(body)
            show(done, gathered.size)
    if not sent.spans:
        raise Refusal(
            "not_traces", " ".join(["No span could be stored.", *gathered.warnings, *sent.warnings])
        )
    return sent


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

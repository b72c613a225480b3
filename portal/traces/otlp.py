"""OTLP/HTTP bodies to export requests."""

import gzip
import io
import json
import zlib

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces.errors import UnreadableTraces
from portal.traces.otlp_json import request_from_json, too_deep
from portal.traces.otlp_repair import with_valid_text

MAX_BODY_BYTES = 64 * 1024 * 1024


def decompress(body: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as stream:
            plain = stream.read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UnreadableTraces(
            "undecodable",
            f"The body is not valid gzip ({error}). Compress it with gzip, or drop Content-Encoding.",
        ) from error
    if len(plain) > MAX_BODY_BYTES:
        raise UnreadableTraces(
            "too_large",
            f"The body is over {MAX_BODY_BYTES >> 20} MiB once decompressed. Send smaller batches.",
        )
    return plain


def decode_protobuf(body: bytes) -> ExportTraceServiceRequest:
    try:
        return ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        pass
    try:
        return ExportTraceServiceRequest.FromString(with_valid_text(body))
    except DecodeError as error:
        raise UnreadableTraces(
            "undecodable",
            "The data is not a whole protobuf ExportTraceServiceRequest, or is nested too deeply. "
            "Send OTLP traces, and label JSON as application/json and gzip with Content-Encoding.",
        ) from error


def decode_json(body: bytes) -> ExportTraceServiceRequest:
    try:
        document = json.loads(body.decode(json.detect_encoding(body), "replace"), strict=False)
    except RecursionError as error:
        raise too_deep() from error
    except ValueError as error:
        raise UnreadableTraces(
            "undecodable", f"The body is not valid JSON ({error}). Send one OTLP/JSON export request."
        ) from error
    return request_from_json(document)

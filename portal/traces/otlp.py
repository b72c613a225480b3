"""OTLP/HTTP bodies to export requests."""

import gzip
import io
import json
import zlib

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from portal.traces import sizes
from portal.traces.errors import UnreadableTraces
from portal.traces.otlp_json import request_from_json, too_deep
from portal.traces.otlp_repair import with_valid_text

MAX_BODY_BYTES = 64 * 1024 * 1024
# A body up to this size cannot take much memory, so it is spared a count in Python before it is parsed.
UNCOUNTED_BYTES = 4 * 1024 * 1024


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


def decode_protobuf(body: bytes, limits: sizes.Limits = sizes.REQUEST) -> ExportTraceServiceRequest:
    try:
        request = _parsed(body, limits)
    except DecodeError as error:
        raise UnreadableTraces(
            "undecodable",
            "The data is not a whole protobuf ExportTraceServiceRequest, or is nested too deeply. "
            "Send OTLP traces, and label JSON as application/json and gzip with Content-Encoding.",
        ) from error
    sizes.check_brackets(body, limits)
    sizes.check_request(request, limits)
    return request


def _parsed(body: bytes, limits: sizes.Limits) -> ExportTraceServiceRequest:
    counted = len(body) > UNCOUNTED_BYTES
    if counted:
        sizes.check_protobuf(body, limits)
    try:
        return ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        if not counted:
            sizes.check_protobuf(body, limits)
    return ExportTraceServiceRequest.FromString(with_valid_text(body))


def decode_json(body: bytes) -> ExportTraceServiceRequest:
    text = body.decode(json.detect_encoding(body), "replace")
    sizes.check_json(text, sizes.REQUEST)
    try:
        document = json.loads(text, strict=False)
    except RecursionError as error:
        raise too_deep() from error
    except ValueError as error:
        raise UnreadableTraces(
            "undecodable", f"The body is not valid JSON ({error}). Send one OTLP/JSON export request."
        ) from error
    del text
    request = request_from_json(document)
    sizes.check_request(request, sizes.REQUEST)
    return request

import gzip

import pytest
from django.db import OperationalError
from django.test import Client
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from portal.runs import ingest
from portal.traces import otlp
from tests.portal.traces.spans import as_json, request, run_id, span, turn

JSON, PROTOBUF = "application/json", "application/x-protobuf"
BODIES = {JSON: as_json(request(*turn(1))), PROTOBUF: request(*turn(1)).SerializeToString()}
GZIP = {"Content-Encoding": "gzip"}


def post(client, body=BODIES[JSON], content_type=JSON, headers=None):
    return client.generic(
        "POST", "/v1/traces", body, content_type, headers=headers, CONTENT_TYPE=content_type
    )


def refused(answer):
    as_protobuf = answer["Content-Type"] == PROTOBUF
    message = Status.FromString(answer.content).message if as_protobuf else answer.json()["message"]
    return answer.status_code, message.partition(":")[0]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("content_type, success", [(JSON, b"{}"), (PROTOBUF, b"")])
def test_an_acknowledged_run_can_be_read_at_once(team, content_type, success, packed):
    body, headers = (gzip.compress(BODIES[content_type]), GZIP) if packed else (BODIES[content_type], None)
    answer = post(team.api.client, body, f"{content_type}; charset=utf-8", headers)
    assert (answer.status_code, answer["Content-Type"], answer.content) == (200, content_type, success)
    run = team.api.read(f"/runs/{run_id(1)}")
    assert (run["input"], run["output"], run["input_tokens"]) == ("Is it in?", "Yes.", 10)


@pytest.mark.parametrize("body, content_type", [(b"{}", JSON), (b"", PROTOBUF)])
def test_an_empty_request_succeeds(team, body, content_type):
    assert post(team.api.client, body, content_type).status_code == 200


def test_spans_with_invalid_ids_are_counted_and_the_rest_kept(team):
    mixed = request(span(1), span(0), span(2, trace=0))
    partial = post(team.api.client, as_json(mixed)).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "2"
    assert "trace id" in partial["errorMessage"] and "span id" in partial["errorMessage"]
    answer = post(team.api.client, mixed.SerializeToString(), PROTOBUF)
    assert ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans == 2
    assert team.api.read("/run-counts") == {"runs": 1, "spans": 1}


@pytest.mark.parametrize("content_type", BODIES)
def test_bad_data_is_refused_in_the_format_it_came_in(team, content_type):
    for body, headers in ((BODIES[content_type][:-3], None), (BODIES[content_type], GZIP)):
        answer = post(team.api.client, body, content_type, headers)
        assert (refused(answer), answer["Content-Type"]) == ((400, "undecodable"), content_type)


def test_other_types_encodings_and_methods_are_refused(team):
    client = team.api.client
    assert refused(post(client, content_type="text/plain")) == (415, "unsupported_media_type")
    assert refused(post(client, headers={"Content-Encoding": "br"})) == (415, "unsupported_media_type")
    assert refused(client.get("/v1/traces")) == (405, "method_not_allowed")
    assert client.get("/v1/traces")["Allow"] == "POST"


def test_the_size_cap_holds_before_and_after_decompression(team, monkeypatch):
    monkeypatch.setattr(otlp, "MAX_BODY_BYTES", 3 * 2**20)
    fits = b"{}".ljust(otlp.MAX_BODY_BYTES)
    assert post(team.api.client, fits).status_code == 200
    assert refused(post(team.api.client, fits + b" ")) == (413, "too_large")
    assert refused(post(team.api.client, gzip.compress(fits + b" "), headers=GZIP)) == (413, "too_large")


def test_a_passing_fault_stores_nothing_and_asks_for_a_retry(team, monkeypatch):
    def fail(*arguments):
        raise OperationalError

    with monkeypatch.context() as patch:
        patch.setattr(ingest, "audit", fail)
        answer = post(team.api.client)
    assert (refused(answer), answer["Retry-After"]) == ((503, "unavailable"), "2")
    assert team.api.read("/run-counts")["spans"] == 0
    post(team.api.client)
    assert team.api.read("/run-counts")["spans"] == 2


def test_sending_needs_traces_write(team):
    assert refused(post(Client())) == (401, "unauthenticated")
    assert refused(post(Client(headers={"X-API-Key": "wrong"}))) == (401, "key_invalid")
    assert refused(post(team.api_with("traces:read").client)) == (403, "scope_missing")
    assert refused(post(team.browser("reviewer"))) == (403, "scope_missing")
    assert team.api.read("/run-counts")["runs"] == 0
    assert post(team.api_with("traces:write").client).status_code == 200
    assert post(team.browser("admin")).status_code == 200


def test_new_spans_are_audited_apart_from_other_writes(team):
    post(team.api.client)
    post(team.api.client)
    api = team.session()
    (entry,) = api.read("/audit-entries", operation="ingest_traces")["entries"]
    assert entry["channel"] == "otlp"
    assert entry not in api.read("/audit-entries")["entries"]

import gzip
import json

import pytest

from portal.traces import files, limits
from portal.traces.files import read_requests
from portal.traces.limits import UnreadableTraces
from tests.portal.traces.spans import as_json, request, span, turn
from tests.support.trace_files import inspect_files

REQUESTS = [request(*turn(1, "図書館?")), request(*turn(2))]
LINES = [as_json(item).decode() for item in REQUESTS]
PRETTY = [json.dumps(json.loads(line), indent=2, ensure_ascii=False) for line in LINES]
LAYOUTS = {
    "lines": "\n".join(LINES),
    "blank lines": "\n" + "\n\n".join(LINES) + "\n\n",
    "array": f"[{','.join(LINES)}]",
    "array, a request a line": "[\n" + ",\n".join(LINES) + "\n]",
    "pretty array": f"[{','.join(PRETTY)}]",
    "pretty documents": "\n".join(PRETTY),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path, warnings = tmp_path / "export.dat", []
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_requests(path, warnings.append)), warnings

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_json_reads_the_same_however_it_was_saved(read, layout, encoding, pack):
    assert read(pack(LAYOUTS[layout].replace("\n", "\r\n").encode(encoding))) == (REQUESTS, [])


def test_protobuf_is_recognised_even_when_it_begins_like_json(read):
    sized = (request(span(1, name="x" * length)) for length in range(100))
    sent = next(item for item in sized if item.SerializeToString().startswith(b"\n{"))
    assert read(sent.SerializeToString()) == read(gzip.compress(sent.SerializeToString())) == ([sent], [])


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("bad", [LINES[0][:50], "log text", '{"resourceLogs": []}', '{"resourceSpans": 1}'])
def test_a_bad_line_is_reported_and_the_rest_kept(read, bad, position):
    requests, [warning] = read("\n".join([*LINES[:position], bad, *LINES[position:]]))
    assert requests == REQUESTS
    assert f"export.dat: line {position + 1} " in warning


def test_a_cut_array_keeps_its_whole_requests(read):
    requests, [warning] = read(LAYOUTS["pretty array"][:-40])
    assert requests == REQUESTS[:1]
    assert "cut short" in warning


def test_cut_gzip_keeps_its_whole_lines(read):
    requests, [warning] = read(gzip.compress(f"{LINES[0]}\n{LINES[1]}\n".encode())[:-6])
    assert requests == REQUESTS
    assert "gzip" in warning


def test_text_in_a_legacy_encoding_is_reported(read):
    _, [warning] = read(LINES[1].replace("Yes.", "Sí.").encode("cp1252"))
    assert "UTF-8" in warning


@pytest.mark.parametrize(
    "content", ["", " \n", "{}", "[]", "a,b\n1,2", '{"data": []}', b"\x89PNG\r\n\x1a\n\0"]
)
def test_a_file_without_traces_says_what_is_accepted(read, content):
    with pytest.raises(UnreadableTraces, match=r"export\.dat holds no traces.*Accepted") as caught:
        read(content)
    assert caught.value.code == "not_traces"


def test_a_path_that_is_no_file_names_the_cause(tmp_path):
    with pytest.raises(UnreadableTraces, match="No such file") as caught:
        inspect_files([tmp_path / "absent"])
    assert caught.value.code == "unreadable_file"


def test_the_size_limit_is_on_a_document_and_not_on_lines_together(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", len(LINES[0]) + 10)
    assert read(LAYOUTS["lines"]) == (REQUESTS, [])
    with pytest.raises(UnreadableTraces) as caught:
        read(LAYOUTS["pretty array"])
    assert caught.value.code == "too_large"


def test_inspection_counts_rejected_spans_and_groups_gaps(tmp_path):
    path = tmp_path / "export"
    path.write_bytes(as_json(request(*turn(1), *turn(2), *turn(3, session="s"), span(0))))
    rejected, gap = inspect_files([path]).warnings
    assert "rejected 1 span: a span id" in rejected
    assert gap.startswith("2 of 3 runs: There is no session id")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_records_are_whole_wherever_a_read_ends(read, monkeypatch, layout):
    long = request(span(1, name='a "long" name\n' * 400))
    text = "\n".join([as_json(long).decode(), LAYOUTS[layout], LINES[0][:90], LAYOUTS[layout]])
    torn = LAYOUTS[layout].count("\n") + 3
    for chunk in (1, 7, 1000):
        monkeypatch.setattr(files, "CHUNK", chunk)
        requests, [warning] = read(text)
        assert requests == [long, *REQUESTS, *REQUESTS]
        assert f"line {torn} was skipped" in warning


def test_a_program_s_own_output_between_printed_records_is_skipped(read):
    requests, warnings = read(f"Starting\n[INFO] ready\n{PRETTY[0]}\n42 apples\nand pears\n{PRETTY[1]}\n")
    assert requests == REQUESTS
    after = PRETTY[0].count("\n") + 4
    assert f"line {after} to line {after + 1} were skipped" in warnings[-1]


def test_a_torn_printed_record_gives_none_of_its_inner_objects(read):
    requests, [_] = read(f"{PRETTY[0][:-30]}\n{PRETTY[1]}")
    assert requests == REQUESTS[1:]


def test_an_array_cut_between_elements_is_reported(read):
    requests, [warning] = read(f"[{LINES[0]},\n")
    assert (requests, "cut short" in warning) == (REQUESTS[:1], True)


def test_the_collector_s_protobuf_file_keeps_its_whole_requests(read):
    bodies = [item.SerializeToString() for item in REQUESTS]
    framed = b"".join(len(body).to_bytes(4) + body for body in bodies)
    assert read(framed) == (REQUESTS, [])
    requests, [warning] = read(framed[:-9])
    assert (requests, "request 2 was skipped" in warning) == (REQUESTS[:1], True)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("trace_id,name\n1,chat\n", "CSV"),
        ("trace_id;name\r\n1;chat\r\n".encode("utf-16"), "CSV"),
        ("<!DOCTYPE html><html>", "HTML"),
        (b"PK\x03\x04\n" + LINES[0].encode(), "zip"),
        (gzip.compress(gzip.compress(b"{}", mtime=0), mtime=0), "gzipped twice"),
        ('{"resourceLogs": []}', "OTLP logs"),
        ('{"resourceMetrics": []}', "OTLP metrics"),
        ("[{'role': 'user'}]", "Python"),
        ('{"version": 3, "packages": {}}', "keys version, packages"),
        ('{"role": "user", "content": "Hi"}', "single chat message"),
        ('{"turns": [{"role": "user", "content": "Hi"}]}', "--messages-key turns"),
        ('{"data": [{"role": "user", "content": "Hi"}]}', "--messages-key data"),
    ],
)
def test_a_refusal_names_what_the_file_seems_to_be(read, content, named):
    with pytest.raises(UnreadableTraces, match=named):
        read(content)


def test_deep_nesting_costs_only_its_line(read):
    deep = "[" * 100_000
    requests, [warning] = read(f"{deep}\n{LINES[0]}")
    assert (requests, "line 1 was skipped: it is nested" in warning) == (REQUESTS[:1], True)
    with pytest.raises(UnreadableTraces) as caught:
        read(deep)
    assert caught.value.code == "too_deep"


def test_warnings_past_a_hundred_are_counted(read):
    _, warnings = read("{broken\n" * 130 + LINES[0])
    assert (len(warnings), "30 more" in warnings[-1]) == (101, True)

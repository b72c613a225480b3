import gzip
import json

import pytest

from portal.traces.containers import limits
from portal.traces.errors import UnreadableTraces
from portal.traces.files import read_requests
from portal.traces.inspection import inspect_files
from tests.traces.spans import as_json, request, span, turn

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
    with pytest.raises(UnreadableTraces, match=r"export\.dat holds no OTLP traces.*Accepted") as caught:
        read(content)
    assert caught.value.code == "not_traces"


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("", "folder")])
def test_a_path_that_is_no_file_names_the_cause(tmp_path, name, cause):
    with pytest.raises(UnreadableTraces, match=cause) as caught:
        inspect_files([tmp_path / name])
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

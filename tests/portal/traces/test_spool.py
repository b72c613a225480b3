import gzip
import json
import tracemalloc

import pytest

from portal.traces import spool
from portal.traces.fragments import read_spans
from portal.traces.limits import UnreadableTraces
from portal.traces.spool import gather
from tests.portal.traces.spans import as_json, request, run_id, span, turn


def test_a_folder_s_files_are_merged_and_what_else_it_holds_is_named(tmp_path):
    first, second = turn(1)
    (tmp_path / "later").mkdir()
    (tmp_path / "a.json").write_bytes(as_json(request(first)))
    (tmp_path / "later/b.gz").write_bytes(gzip.compress(request(second).SerializeToString()))
    (tmp_path / ".hidden").write_bytes(as_json(request(*turn(2))))
    (tmp_path / "notes.txt").write_text("Exported on Monday.")
    seen = []
    with gather([tmp_path], progress=lambda *amounts: seen.append(amounts)) as gathered:
        assert (gathered.run_ids, gathered.run(run_id(1)).span_count) == ([run_id(1)], 2)
        [warning] = gathered.warnings
    assert "notes.txt holds no traces: it seems to be plain text" in warning
    size = sum((tmp_path / name).stat().st_size for name in ("a.json", "later/b.gz", "notes.txt"))
    assert seen[-1] == (size, size)


@pytest.mark.parametrize("content", [None, b"notes", as_json(request(span(0)))])
def test_a_folder_without_a_run_is_refused(tmp_path, content):
    if content:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(UnreadableTraces) as caught, gather([tmp_path]):
        pass
    assert caught.value.code == "not_traces"


def test_requests_hold_every_span_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BATCH_BYTES", 1)
    (tmp_path / "file").write_bytes(as_json(request(*turn(1), *turn(2))))
    with gather([tmp_path]) as gathered:
        assert [read_spans(body) for body in gathered.requests()] == [
            gathered.spans(run_id(n)) for n in (1, 2)
        ]


@pytest.mark.parametrize("layout", ["{}\n", "[{}]"])
def test_memory_does_not_hold_the_file(tmp_path, layout):
    records = (
        json.dumps([{"role": "user", "content": f"{number} " + "x" * 50_000}]) for number in range(200)
    )
    path = tmp_path / "file"
    path.write_text(layout.format(("," if "[" in layout else "\n").join(records)))
    tracemalloc.start()
    try:
        with gather([path]) as gathered:
            assert len(gathered.run_ids) == 200
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4

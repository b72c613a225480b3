import gzip
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from portal.runs.models import StoredRun
from portal.traces import limits
from tests.portal.traces.spans import as_json, request, turn
from tests.portal.traces.test_containers import HELLO, langfuse
from tests.portal.traces.test_outside_samples import EXPECTED, SAMPLES
from tests.support.pages import link, words

UPLOAD = "/p/support/upload/"
TRACES = as_json(request(*turn(1)))


def upload(team, *contents, **fields):
    files = [SimpleUploadedFile(f"file{number}.json", content) for number, content in enumerate(contents, 1)]
    return team.browser().post(UPLOAD, {"traces": files, **fields})


def test_several_files_are_stored_once_with_counts_and_warnings(team):
    files = TRACES + b"\n{torn", gzip.compress(json.dumps({"turns": HELLO}).encode())
    page = words(upload(team, *files, messages_key="turns"))
    assert "Read 2 runs" in page
    assert "Stored 3 new spans." in page
    assert "file1.json: line 2 was skipped" in page
    assert "Stored 0 new spans. 3 were already here." in words(upload(team, *files, messages_key="turns"))
    assert StoredRun.of(team.project).count() == 2


def test_a_run_keeps_the_id_that_its_producer_gave_it(team):
    upload(team, json.dumps(langfuse("Order-17")).encode())
    run = team.api.read("/runs/Order-17")
    assert (run["run_id"], run["span_count"]) == ("Order-17", 2)
    assert team.browser().get(run["proof_url"]).status_code == 200


def test_one_unreadable_file_stores_nothing(team):
    page = words(upload(team, TRACES, b"a,b\n1,2\n"), 400)
    assert "file2.json holds no traces: it seems to be a CSV" in page
    assert "keys �" in words(upload(team, rb'{"\ud83d": 1}'), 400)
    assert "messages key to turns" in words(upload(team, json.dumps({"turns": HELLO}).encode()), 400)
    assert "Choose at least one" in words(upload(team), 400)
    assert not StoredRun.of(team.project).exists()


def test_the_limits_hold_for_all_files_together(team, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 30_000)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 30_000)
    padded = TRACES + b" " * 20_000
    for content in (padded, gzip.compress(padded)):
        assert "too_large" in words(upload(team, content, content), 413)
    assert not StoredRun.of(team.project).exists()
    assert upload(team, padded).status_code == 200


def test_the_empty_project_and_the_run_list_lead_to_the_form(team):
    assert link(team.browser().get("/p/support/"), "Upload files") == UPLOAD
    team.record(*turn(1))
    assert link(team.browser().get("/p/support/runs/"), "Upload") == UPLOAD


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_an_outside_sample_is_the_same_in_the_portal_and_its_pages_open(team, name):
    assert "Stored" in words(upload(team, (SAMPLES / name).read_bytes()))
    assert team.api.read("/run-counts") == {
        "runs": EXPECTED[name]["traces"],
        "spans": EXPECTED[name]["spans"],
    }
    calls = 0
    for run in team.api.read("/runs")["runs"]:
        calls += len(team.api.read(f"/runs/{run['run_id']}")["tool_calls"])
        assert "Scores of this run" in words(team.browser().get(run["proof_url"]))
        assert "Raw attributes" in words(team.browser().get(run["proof_url"], {"view": "steps"}))
    assert calls == EXPECTED[name]["tool_calls_total"]

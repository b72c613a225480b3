import gzip
import json
from datetime import datetime

import pytest

from tests.portal.traces.expectations import HELPDESK_FILES, quirk_path
from tests.portal.traces.spans import request, run_id, tool, turn

CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\u202e[bold]"
RUN_FIELDS = {
    *("run_id", "session_id", "status", "occurred_at", "input", "output", "span_count", "model_calls"),
    *("error_steps", "input_tokens", "output_tokens", "attributes", "messages", "tool_calls"),
}


def write_traces(portal, *spans):
    path = portal.folder / "traces.binpb"
    path.write_bytes(request(*spans).SerializeToString())
    return path


def test_inspect_prints_runs_oldest_first(command):
    runs = command.json("traces", "inspect", HELPDESK_FILES[0])["runs"]
    assert (len(runs), sum(run["span_count"] for run in runs)) == (61, 505)
    assert runs[0].keys() >= RUN_FIELDS
    times = [datetime.fromisoformat(run["occurred_at"]) for run in runs]
    assert times == sorted(times)
    summary = "61 runs in 16 conversations, with 68 tool calls."
    assert summary in command.run("traces", "inspect", HELPDESK_FILES[0]).stdout


def test_output_is_utf8_in_any_locale(command):
    file = write_traces(command, *turn(1, "密码"))
    assert command.json("traces", "inspect", file, PYTHONIOENCODING="ascii")["runs"][0]["input"] == "密码"


def test_inspect_says_what_was_skipped_and_what_was_not_recorded(command):
    printed = command.run("traces", "inspect", quirk_path("torn-last-line.jsonl")).stdout
    assert "line 3 was skipped" in printed
    assert "no session id" in printed


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (None, "unreadable_file"),
        (b"", "not_traces"),
        (b"a,b\n", "not_traces"),
        (b"\x1f\x8b\x08", "undecodable"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_sent(served, tmp_path, content, code):
    bad, good = tmp_path / "bad.json", write_traces(served, *turn(9))
    if content is not None:
        bad.write_bytes(content)
    before = served.get("/run-counts")
    for verb in ("inspect", "upload"):
        error = served.refusal("traces", verb, good, bad)
        assert (error["code"], "bad.json" in error["message"]) == (code, True)
    assert served.get("/run-counts") == before


def test_upload_stores_what_inspect_shows_and_only_once(served):
    file, before = HELPDESK_FILES[0], served.get("/run-counts")
    for _ in range(2):
        assert served.json("traces", "upload", file) == {
            "runs": 61,
            "spans": 505,
            "rejected": 0,
            "warnings": [],
        }
    assert served.get("/run-counts") == {"runs": before["runs"] + 61, "spans": before["spans"] + 505}
    for run in served.json("traces", "inspect", file)["runs"]:
        stored = served.get(f"/runs/{run['run_id']}")
        assert {name: stored[name] for name in RUN_FIELDS} == {name: run[name] for name in RUN_FIELDS}


def test_upload_splits_a_large_file_and_reports_rejected_spans(served):
    spans = [span for trace in range(20, 24) for span in turn(trace, "x" * 2**20)]
    spans[-1].span_id = b""
    sent = served.json("traces", "upload", write_traces(served, *spans))
    assert (sent["spans"], sent["rejected"], len(sent["warnings"])) == (7, 1, 1)
    assert [served.get(f"/runs/{run_id(trace)}")["span_count"] for trace in range(20, 24)] == [2, 2, 2, 1]


def test_upload_passes_on_the_portals_refusal(served):
    error = served.refusal("traces", "upload", HELPDESK_FILES[0], REPLAYPROOF_API_KEY="wrong")
    assert error["code"] == "key_invalid"


def test_control_codes_in_a_trace_never_reach_the_terminal(served):
    call = tool(3, CONTROLS, {CONTROLS: CONTROLS}, CONTROLS, trace=5, parent=1)
    file = write_traces(served, *turn(5, CONTROLS, CONTROLS, session=CONTROLS), call)
    served.json("traces", "upload", file)
    for arguments in [("traces", "inspect", file), ("runs", "get", run_id(5)), ("runs", "list", "--all")]:
        for form in ([], ["--json"]):
            printed = served.run(*arguments, *form).stdout
            assert "\\u001b[2J" in printed
            assert printed.replace("\n", "").isprintable()
    assert served.json("runs", "get", run_id(5))["input"] == CONTROLS


def test_standard_input_takes_gzip_and_a_messages_key(served):
    piped = gzip.compress(json.dumps({"turns": [{"role": "user", "content": "Piped"}]}).encode("utf-16"))
    options = "-", "--messages-key", "turns", "--json"
    shown = served.run("traces", "inspect", *options, stdin=piped, text=False)
    [run] = json.loads(shown.stdout)["runs"]
    assert shown.stderr == b""
    served.run("traces", "upload", *options, stdin=piped, text=False)
    assert served.get(f"/runs/{run['run_id']}")["input"] == "Piped"

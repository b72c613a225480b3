"""The known right answers for the sample files, as checks on runs from any source."""

import gzip
import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from statistics import mean

ROOT = Path(__file__).parents[3]
DATA = ROOT / "tests" / "data"

QUIRKS = json.loads((DATA / "quirks" / "expected.json").read_bytes())["files"]

_TRUTHS = {
    ROOT / "replayproof" / "demo" / "helpdesk.otlp.jsonl.gz": DATA / "helpdesk" / "truth.json",
    DATA / "helpdesk" / "responses-api.otlp.jsonl.gz": DATA / "helpdesk" / "responses-api.truth.json.gz",
}
HELPDESK_FILES = list(_TRUTHS)


def quirk_path(name):
    path = DATA / "quirks" / name
    return path if path.exists() else path.with_name(f"{name}.gz")


def plain_bytes(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def check_quirk(name, runs, conversations):
    """Checks every expected value but `skipped_lines`, which is about the file and not its runs."""
    expected = QUIRKS[name]
    calls = [call for run in runs for call in run.tool_calls]
    messages = [message for run in runs for message in run.messages]
    first = next(message.content for message in runs[0].messages if message.role == "user")
    found = {
        "traces": len(runs),
        "trace_ids": [run.run_id for run in runs],
        "spans": sum(run.span_count for run in runs),
        "error_spans": sum(run.error_steps for run in runs),
        "orphan_spans": sum(run.orphan_spans for run in runs),
        "model_calls": sum(run.model_calls for run in runs),
        "input_tokens": sum(run.input_tokens or 0 for run in runs),
        "output_tokens": sum(run.output_tokens or 0 for run in runs),
        "start_time_unix_nano": str(runs[0].steps[0].start_time_unix_nano),
        "conversations": len({conversations[run.run_id] for run in runs}),
        "session_ids": sorted({run.session_id for run in runs if run.session_id}),
        "user_id": runs[0].user_id,
        "first_user_message": first,
        "user_messages": [run.input for run in runs],
        "assistant_messages": [run.output for run in runs],
        "messages": [[message.role, message.content] for message in messages],
        "attributes": {key: runs[0].attributes.get(key) for key in expected.get("attributes", ())},
        "scores": _scores(runs),
    }
    for key, value in expected.items():
        if key == "tool_calls":
            _check_calls(calls, value)
        elif key == "first_user_message_starts_with":
            assert first.startswith(value)
        elif key == "search_finds":
            assert value in runs[0].input
        elif key == "image":
            assert [asdict(image) for message in messages for image in message.images] == [
                value | {"url": None}
            ]
            assert len(repr(runs)) < 10_000
        elif key not in ("shows", "right_behaviour", "skipped_lines"):
            assert found[key] == value, f"{key}: {found[key]!r} is not {value!r}"
    for run in runs:
        check_storable(run)


def check_helpdesk(path, runs, conversations):
    truth = json.loads(plain_bytes(_TRUTHS[path]))
    grouped = defaultdict(list)
    for run in runs:
        grouped[conversations[run.run_id]].append(run)
    by_first_run = {turns[0].run_id: turns for turns in grouped.values()}
    assert len(grouped) == truth["counts"]["conversations"]
    assert sum(run.span_count for run in runs) == truth["counts"]["spans"]
    assert sum(len(run.tool_calls) for run in runs) == truth["counts"]["tool_calls"]
    for expected in truth["conversations"]:
        _check_conversation(by_first_run[expected["trace_ids"][0]], expected)


def check_storable(run):
    """Strict JSON, with no NUL and no lone surrogate."""
    fields = asdict(run) | {"occurred_at": None}
    text = json.dumps(fields, allow_nan=False, ensure_ascii=False)
    assert b"\\u0000" not in text.replace("\\\\", "").encode()


def _check_conversation(turns, expected):
    feedback = expected["feedback"]
    found = {
        "trace_ids": [run.run_id for run in turns],
        "employee_messages": [run.input for run in turns],
        "agent_replies": [run.output for run in turns],
        "tool_calls": [
            {
                "turn": turn,
                "trace_id": run.run_id,
                "tool": call.name,
                "arguments": call.arguments,
                "result": call.result,
                "error": call.error is not None,
            }
            for turn, run in enumerate(turns, 1)
            for call in run.tool_calls
        ],
    }
    for key, value in found.items():
        assert value == expected[key], f"{expected['id']} {key}: {value!r} is not {expected[key]!r}"
    assert {run.session_id for run in turns} == {expected["session_id"]}
    assert [(run.run_id, item.label, item.score, item.comment) for run in turns for item in run.feedback] == (
        [(feedback["trace_id"], feedback["label"], feedback["score"], feedback.get("explanation"))]
        if feedback
        else []
    )
    for turn, run in enumerate(turns):
        asked = [(message.content, message.earlier) for message in run.messages if message.role == "user"]
        assert asked == [(text, i < turn) for i, text in enumerate(expected["employee_messages"][: turn + 1])]
        assert run.messages[-1].content == run.output


def _check_calls(calls, expected):
    by_id = {call.call_id: call for call in calls}
    assert len(calls) == len(expected)
    for wanted in expected:
        call = by_id[wanted["call_id"]]
        assert (call.name, call.arguments) == (wanted["name"], wanted["arguments"])
        if "result" in wanted:
            assert call.result == wanted["result"]
        assert all(part in call.result for part in wanted.get("result_contains", ()))


def _scores(runs):
    by_name = defaultdict(list)
    for run in runs:
        for item in run.feedback:
            by_name[item.name].append(item.score)
    return {
        name: {
            "usable": len(scores) - scores.count(None),
            "missing": scores.count(None),
            "mean": mean(score for score in scores if score is not None),
        }
        for name, scores in by_name.items()
    }

"""Works out each stored trial's verdict again, from its own checks and events: a pass must be earned.

What differs goes beside the result, which stays as it was. This imports none of the product,
which may change after it is released.
"""

import json
import unicodedata
from typing import Any

import zstandard
from django.db import migrations, models

PROVIDER_FAILED = {
    "party": "harness",
    "code": "provider_failed",
    "message": "The agent's model provider failed, and the agent did not ask it again. Replay it again.",
}


def _answered(events: list[dict[str, Any]], turn: int) -> bool:
    reactions = 0
    for event in (event for event in events if event["turn"] == turn):
        if event["kind"] == "message" and event["role"] == "assistant":
            if any(unicodedata.category(character)[0] not in "CZ" for character in event["content"]):
                return True
        elif event["kind"] == "tool_call" and event["source"] == "twin":
            return True
        elif event["kind"] == "slack_call" and event["ok"]:
            reactions += {"reactions.add": 1, "reactions.remove": -1}.get(event["method"], 0)
            given = event.get("arguments")
            if isinstance(given, dict) and (given.get("blocks") or given.get("attachments")):
                return True
    return reactions > 0


def _reread(result: dict[str, Any], events: list[dict[str, Any]]) -> None:
    turns = max(event["turn"] for event in events)
    last_calls = {event["turn"]: event for event in events if event["kind"] == "model_call"}
    result["other_calls"] = [
        {"tool": event["tool"], "arguments": event["arguments"], "source": event["source"], "ignored": []}
        for event in events
        if event["kind"] == "tool_call" and event["effect"] != "write"
    ]
    if stopped := result.get("ended") == "recording_ended":
        result["played_out"] = turns > 1 and turns not in last_calls
    if not result["valid"] or result.get("crash"):
        return
    failed = [call for call in last_calls.values() if call.get("error")]
    silent = [turn for turn in range(1, turns + 1 - stopped) if not _answered(events, turn)]
    if any(call.get("provider_failed") for call in failed):
        result.update(valid=False, fault=PROVIDER_FAILED)
    elif failed:
        message = f"A model call of turn {failed[0]['turn']} was refused, and the agent went on without it."
        result["crash"] = {"party": "agent", "code": "model_call_failed", "message": message}
    elif silent:
        message = f"The agent's answer in turn {silent[0]} was missing or blank."
        result["crash"] = {"party": "agent", "code": "agent_silent", "message": message}


def _passed(result: dict[str, Any]) -> bool | None:
    checks = {check.get("passed") for check in result.get("checks", [])}
    if result.get("crash") or False in checks:
        return False
    limited = result.get("ended") in ("time_limit", "turn_limit", "recording_ended")
    whole = result["valid"] and (result.get("played_out") or not limited)
    return True if whole and checks == {True} else None


def apply_the_rule(apps: Any, schema_editor: Any) -> None:
    trials = apps.get_model("replays", "Trial")._base_manager.using(schema_editor.connection.alias)
    for pk in list(trials.filter(result__isnull=False).values_list("pk", flat=True)):
        row = trials.filter(pk=pk)
        stored, packed, kind = row.values_list("result", "packed_events", "test__replay__kind").get()
        result = dict(stored)
        if kind == "sandbox":
            result["played_out"] = True
        elif packed and (events := json.loads(zstandard.decompress(bytes(packed)[1:]))):
            _reread(result, events)
        changed = {name: value for name, value in result.items() if stored.get(name) != value}
        row.update(amendments=changed | {"passed": _passed(result)})


class Migration(migrations.Migration):
    dependencies = [("replays", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="replay", name="skip_judged", field=models.BooleanField(default=False)
        ),
        migrations.AddField(
            model_name="replay", name="scenes_left_out", field=models.PositiveIntegerField(default=0)
        ),
        migrations.AddField(model_name="trial", name="amendments", field=models.JSONField(null=True)),
        migrations.RunPython(apply_the_rule, migrations.RunPython.noop),
    ]

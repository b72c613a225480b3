"""Release 0.1.0 stored a transcript without its calls if the agent's role had a name that it did not know."""

import json
from importlib import import_module
from types import SimpleNamespace

from django.apps import apps
from django.db import connection

from portal.runs.models import TOOL_SEPARATOR, StoredRun
from tests.replays.engine.importer.workspace import chat
from tests.support.requests import exact
from tests.support.team import work

MIGRATION = import_module("portal.runs.migrations.0011_read_transcripts_again")


def test_its_calls_come_back_and_its_pass_does_not_stand(team, tmp_path):
    talks = [
        chat(f"Refund {order}", ("send_refund", {"order_id": order}, "sent"), "Done") for order in (1, 2)
    ]
    (path := tmp_path / "talks.jsonl").write_text("\n".join(map(json.dumps, talks)))
    team.record_file(path)
    work()
    lost, whole = StoredRun.of(team.project).order_by("pk")
    config = json.dumps({"forbid": [{"tool": "send_refund"}]})
    team.do(
        "create_evaluator", evaluator_id="no_refund", kind="EVALUATOR_KIND_TRAJECTORY", config_json=config
    )
    StoredRun.of(team.project).filter(pk=lost.pk).update(tool_list=TOOL_SEPARATOR)
    subject = {"subject_kind": "SUBJECT_KIND_AGENT_RUN", "subject_ref": lost.run_id}

    def score(**more):
        asked = {"evaluator": exact("no_refund"), **subject, **more}
        return team.api.write("/evaluation/evaluate", asked)["result"]["numeric_value"]

    assert score() == 1
    MIGRATION.note_transcripts(apps, SimpleNamespace(connection=connection))
    work()
    assert [(row.tool_names, row.revision) for row in StoredRun.of(team.project).order_by("pk")] == [
        (["send_refund"], 2),
        (["send_refund"], whole.revision),
    ]
    assert score(rescore=True) == 0
    assert team.api.read(f"/runs/{lost.run_id}")["tool_calls"][0]["name"] == "send_refund"

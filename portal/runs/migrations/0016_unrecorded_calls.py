"""Has the indexer read runs with tool calls again, to find the model's requests that no span records."""

from typing import Any

from django.db import migrations, models


def note_runs_with_calls(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    runs, notes = (
        apps.get_model("runs", name)._base_manager.using(alias) for name in ("StoredRun", "UnindexedRun")
    )
    # A list of no tools is the separator alone.
    with_calls = runs.filter(replay_id=None, model_calls__gt=0, tool_list__isnull=False).exclude(
        tool_list="\x1f"
    )
    found = with_calls.values_list("pk", "project_id")
    notes.bulk_create((notes.model(run_id=pk, project_id=project) for pk, project in found), batch_size=500)


class Migration(migrations.Migration):
    dependencies = [("runs", "0015_finish_earlier_erasures")]

    operations = [
        migrations.AddField(
            model_name="storedrun", name="unrecorded_calls", field=models.JSONField(null=True)
        ),
        migrations.RunPython(note_runs_with_calls, migrations.RunPython.noop),
    ]

"""Notes each conversation that changes from now on, and each that is stored already."""

from typing import Any

from django.db import migrations

from portal.runs.tallies.triggers import watch_runs

NOTE_ALL = (
    "INSERT INTO runs_tallynote (project_id, conversation_id) SELECT project_id, conversation_id"
    " FROM runs_storedrun GROUP BY project_id, conversation_id ORDER BY MAX(occurred_at) DESC"
)


def watch(apps: Any, schema_editor: Any) -> None:
    watch_runs(schema_editor)


class Migration(migrations.Migration):
    dependencies = [("runs", "0006_tallies")]
    operations = [migrations.RunPython(watch), migrations.RunSQL(NOTE_ALL)]

"""Has the indexer read stored transcripts again, whose calls were lost if the agent's role had another name."""

from typing import Any

from django.db import migrations


def note_transcripts(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    runs, notes = (
        apps.get_model("runs", name)._base_manager.using(alias) for name in ("StoredRun", "UnindexedRun")
    )
    found = runs.filter(name="transcript", erased_at=None).values_list("pk", "project_id")
    notes.bulk_create((notes.model(run_id=pk, project_id=project) for pk, project in found), batch_size=500)


class Migration(migrations.Migration):
    dependencies = [("runs", "0010_expired_runs")]

    operations = [migrations.RunPython(note_transcripts, migrations.RunPython.noop)]

"""Notes each run whose scores change."""

from typing import Any

from django.db import migrations

from portal.runs.tallies.triggers import watch_scores


def watch(apps: Any, schema_editor: Any) -> None:
    for table in ("evals_result", "evals_unmeasurable"):
        watch_scores(schema_editor, table)


class Migration(migrations.Migration):
    dependencies = [("evals", "0006_erasure"), ("runs", "0007_tally_triggers")]
    operations = [migrations.RunPython(watch)]

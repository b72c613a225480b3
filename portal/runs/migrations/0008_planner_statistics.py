from typing import Any

from django.db import migrations

from portal.core.planning import describe_large_table


def describe(apps: Any, schema_editor: Any) -> None:
    describe_large_table(schema_editor, "runs_storedrun")


class Migration(migrations.Migration):
    dependencies = [("runs", "0007_tally_triggers")]
    operations = [migrations.RunPython(describe)]

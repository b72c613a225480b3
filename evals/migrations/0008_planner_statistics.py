from typing import Any

from django.db import migrations

from portal.core.planning import describe_large_table


def describe(apps: Any, schema_editor: Any) -> None:
    for table in ("evals_result", "evals_unmeasurable"):
        describe_large_table(schema_editor, table)


class Migration(migrations.Migration):
    dependencies = [("evals", "0007_tally_triggers")]
    operations = [migrations.RunPython(describe)]

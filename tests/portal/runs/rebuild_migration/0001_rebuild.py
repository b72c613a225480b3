"""A careless later migration: it rebuilds watched tables, which drops their triggers, then changes rows."""

from django.db import migrations, models

REBUILD_ON_POSTGRESQL = [
    "CREATE TABLE rebuilt (LIKE {table} INCLUDING ALL)",
    "INSERT INTO rebuilt SELECT * FROM {table}",
    "DROP TABLE {table} CASCADE",
    "ALTER TABLE rebuilt RENAME TO {table}",
]


def rebuild(apps, schema_editor):
    for label, column in (("runs.StoredRun", "status"), ("evals.Result", "subject_kind")):
        model = apps.get_model(label)
        if schema_editor.connection.vendor == "sqlite":
            wider = models.CharField(max_length=99)
            wider.set_attributes_from_name(column)
            schema_editor.alter_field(model, model._meta.get_field(column), wider)
        else:
            for statement in REBUILD_ON_POSTGRESQL:
                schema_editor.execute(statement.format(table=model._meta.db_table))
    runs = apps.get_model("runs.StoredRun")._default_manager
    runs.filter(session_id="a").update(sentiment="negative")
    runs.filter(session_id="b").update(conversation_id="renamed")


class Migration(migrations.Migration):
    dependencies = [("runs", "0015_finish_earlier_erasures"), ("evals", "0010_evidence_keys")]
    operations = [migrations.RunPython(rebuild)]

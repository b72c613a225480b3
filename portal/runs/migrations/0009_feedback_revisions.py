"""The evals app's migration fills the column in, with the results that depend on it."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0008_planner_statistics")]
    operations = [
        # AddField would have SQLite copy every run into a new table.
        migrations.RunSQL(
            "ALTER TABLE runs_storedrun ADD COLUMN feedback_revisions integer NOT NULL DEFAULT 0"
            " CHECK (feedback_revisions >= 0)",
            state_operations=[
                migrations.AddField(
                    model_name="storedrun",
                    name="feedback_revisions",
                    field=models.PositiveIntegerField(default=0, db_default=0),
                )
            ],
        )
    ]

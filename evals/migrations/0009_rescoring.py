"""On SQLite this rebuilds the tables of scores. The next migration restores their triggers."""

import django.db.models.deletion
import django.db.models.manager
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0004_heartbeats"),
        ("evals", "0008_planner_statistics"),
        ("runs", "0009_feedback_revisions"),
    ]

    operations = [
        migrations.CreateModel(
            name="Replacement",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="result",
            name="one_result_a_subject",
        ),
        migrations.AddField(
            model_name="backfill",
            name="rescore",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="result",
            name="evidence_key",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="result",
            name="number",
            field=models.PositiveIntegerField(default=1),
        ),
        migrations.AddField(
            model_name="result",
            name="reads_feedback",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="unmeasurable",
            name="evidence_key",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="unmeasurable",
            name="reads_feedback",
            field=models.BooleanField(default=False),
        ),
        migrations.AddConstraint(
            model_name="result",
            constraint=models.UniqueConstraint(
                fields=("evaluator", "subject_kind", "subject_ref", "expectation", "number"),
                name="one_result_a_number",
            ),
        ),
        migrations.AddField(
            model_name="replacement",
            name="by",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="evals.result",
            ),
        ),
        migrations.AddField(
            model_name="replacement",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="core.project",
            ),
        ),
        migrations.AddField(
            model_name="replacement",
            name="result",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.PROTECT, related_name="replacement", to="evals.result"
            ),
        ),
        migrations.AddField(
            model_name="replacement",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.storedrun"
            ),
        ),
    ]

import uuid

import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("core", "0001_initial"),
        ("runs", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="EvaluatorVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("evaluator_id", models.CharField(max_length=64)),
                ("version", models.PositiveIntegerField()),
                ("display_name", models.CharField(max_length=120)),
                ("metric_name", models.CharField(max_length=120)),
                ("description", models.TextField(blank=True)),
                ("kind", models.CharField(max_length=40)),
                ("config_json", models.TextField()),
                ("subject_kind", models.CharField(max_length=40)),
                ("created_by", models.CharField(max_length=254)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.project",
                    ),
                ),
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Backfill",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("backfill_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("subject_kind", models.CharField(max_length=40)),
                ("filter", models.JSONField()),
                ("total", models.PositiveIntegerField()),
                ("origin", models.CharField(max_length=64)),
                ("requested_by", models.CharField(max_length=254)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.project",
                    ),
                ),
                (
                    "evaluator",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="evals.evaluatorversion",
                    ),
                ),
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Result",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject_kind", models.CharField(max_length=40)),
                ("subject_ref", models.CharField(max_length=200)),
                ("run_revisions", models.JSONField()),
                ("revision_total", models.PositiveIntegerField()),
                ("checks", models.JSONField()),
                ("occurred_at", models.DateTimeField(null=True)),
                ("evaluated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("numeric_value", models.FloatField()),
                ("level", models.CharField(max_length=120, null=True)),
                ("origin", models.CharField(max_length=64)),
                ("requested_by", models.CharField(max_length=254)),
                (
                    "evaluator",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="evals.evaluatorversion",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.project",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.storedrun"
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
        migrations.CreateModel(
            name="Unmeasurable",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject_kind", models.CharField(max_length=40)),
                ("subject_ref", models.CharField(max_length=200)),
                ("run_revisions", models.JSONField()),
                ("revision_total", models.PositiveIntegerField()),
                ("checks", models.JSONField()),
                ("occurred_at", models.DateTimeField(null=True)),
                ("evaluated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("code", models.CharField(max_length=40)),
                ("reason", models.TextField()),
                (
                    "evaluator",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="evals.evaluatorversion",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="core.project",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.storedrun"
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
        migrations.CreateModel(
            name="BackfillBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject_refs", models.JSONField()),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("leased_until", models.DateTimeField(default=django.utils.timezone.now)),
                ("finished_at", models.DateTimeField(null=True)),
                ("scored", models.PositiveIntegerField(default=0)),
                ("reused", models.PositiveIntegerField(default=0)),
                ("unmeasurable", models.PositiveIntegerField(default=0)),
                ("refused", models.PositiveIntegerField(default=0)),
                ("refusal", models.TextField(null=True)),
                (
                    "backfill",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="batches",
                        to="evals.backfill",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("finished_at", None)), fields=["id"], name="unfinished_batches"
                    )
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="evaluatorversion",
            constraint=models.UniqueConstraint(
                fields=("project", "evaluator_id", "version"), name="one_row_a_version"
            ),
        ),
        migrations.AddIndex(
            model_name="backfill",
            index=models.Index(fields=["project", "id"], name="backfills_in_order"),
        ),
        migrations.AddIndex(
            model_name="result",
            index=models.Index(fields=["project", "id"], name="results_in_order"),
        ),
        migrations.AddIndex(
            model_name="result",
            index=models.Index(fields=["project", "subject_ref"], name="results_by_subject"),
        ),
        migrations.AddIndex(
            model_name="result",
            index=models.Index(fields=["evaluator", "occurred_at"], name="results_over_time"),
        ),
        migrations.AddConstraint(
            model_name="result",
            constraint=models.UniqueConstraint(
                fields=("evaluator", "subject_kind", "subject_ref"), name="one_result_a_subject"
            ),
        ),
        migrations.AddIndex(
            model_name="unmeasurable",
            index=models.Index(fields=["project", "id"], name="unmeasurable_in_order"),
        ),
        migrations.AddConstraint(
            model_name="unmeasurable",
            constraint=models.UniqueConstraint(
                fields=("evaluator", "subject_kind", "subject_ref"), name="one_unmeasurable_a_subject"
            ),
        ),
    ]

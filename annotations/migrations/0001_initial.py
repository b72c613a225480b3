import uuid

import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("core", "0002_cache_table"),
        ("evals", "0001_initial"),
        ("runs", "0002_search_index"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Queue",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("queue_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("name", models.CharField(max_length=120)),
                ("subject_kind", models.CharField(max_length=40)),
                ("reviewers_per_item", models.PositiveSmallIntegerField()),
                ("reviewers", models.JSONField()),
                ("adjudicators", models.JSONField()),
                ("blind", models.BooleanField()),
                ("standing_filter", models.JSONField(null=True)),
                ("standing_limit", models.PositiveIntegerField(null=True)),
                ("filled_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("last_result", models.BigIntegerField(null=True)),
                ("window", models.JSONField(default=dict)),
                ("created_by", models.CharField(max_length=254)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("closed_at", models.DateTimeField(null=True)),
                (
                    "audited",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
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
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="QueueItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("item_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("subject_kind", models.CharField(max_length=40)),
                ("subject_ref", models.CharField(max_length=200)),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("selection", "Selection"),
                            ("standing", "Standing"),
                            ("random", "Random"),
                            ("disagreement", "Disagreement"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("agreed", "Agreed"),
                            ("unclear", "Unclear"),
                            ("disputed", "Disputed"),
                            ("adjudicated", "Adjudicated"),
                        ],
                        default="open",
                        max_length=16,
                    ),
                ),
                ("final", models.JSONField(default=dict)),
                ("blind_final", models.JSONField(default=dict)),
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
                    "queue",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="annotations.queue",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.storedrun"
                    ),
                ),
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Assignment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "task",
                    models.CharField(
                        choices=[("review", "Review"), ("adjudicate", "Adjudicate")], max_length=16
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[("leased", "Leased"), ("submitted", "Submitted"), ("skipped", "Skipped")],
                        default="leased",
                        max_length=16,
                    ),
                ),
                ("leased_until", models.DateTimeField()),
                ("changed_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("revealed", models.BooleanField(default=False)),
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
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "item",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="annotations.queueitem",
                    ),
                ),
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="RubricVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("rubric_id", models.CharField(max_length=64)),
                ("version", models.PositiveIntegerField()),
                ("name", models.CharField(max_length=120)),
                ("instructions", models.TextField(blank=True)),
                ("questions", models.JSONField()),
                ("failure_tags", models.JSONField()),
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
        migrations.AddField(
            model_name="queue",
            name="rubric",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="annotations.rubricversion",
            ),
        ),
        migrations.CreateModel(
            name="Judgment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("judgment_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("channel", models.CharField(max_length=16)),
                ("subject_kind", models.CharField(max_length=40)),
                ("subject_ref", models.CharField(max_length=200)),
                ("run_revisions", models.JSONField()),
                (
                    "task",
                    models.CharField(
                        choices=[("review", "Review"), ("adjudicate", "Adjudicate")],
                        default="review",
                        max_length=16,
                    ),
                ),
                ("revision", models.PositiveIntegerField(default=1)),
                ("saw_scores", models.BooleanField()),
                ("saw_labels", models.BooleanField()),
                ("cannot_tell", models.BooleanField(default=False)),
                ("withdrawn", models.BooleanField(default=False)),
                ("comment", models.TextField(blank=True)),
                ("failure_tags", models.JSONField(default=list)),
                ("step", models.JSONField(null=True)),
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
                    "replaces",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="replaced_by",
                        to="annotations.judgment",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.storedrun"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "item",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="annotations.queueitem",
                    ),
                ),
                (
                    "rubric",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="annotations.rubricversion",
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
            name="Answer",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("metric_name", models.CharField(max_length=120)),
                ("numeric_value", models.FloatField(null=True)),
                ("label", models.CharField(max_length=120, null=True)),
                ("text", models.TextField(null=True)),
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
                    "judgment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="answers",
                        to="annotations.judgment",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["project", "id"], name="answers_in_order"),
                    models.Index(fields=["project", "metric_name"], name="answers_by_metric"),
                ],
            },
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.AddIndex(
            model_name="queueitem",
            index=models.Index(fields=["queue", "status", "id"], name="items_by_status"),
        ),
        migrations.AddConstraint(
            model_name="queueitem",
            constraint=models.UniqueConstraint(fields=("queue", "subject_ref"), name="one_item_a_subject"),
        ),
        migrations.AddIndex(
            model_name="assignment",
            index=models.Index(fields=["user", "state", "revealed"], name="assignments_by_person"),
        ),
        migrations.AddConstraint(
            model_name="assignment",
            constraint=models.UniqueConstraint(fields=("item", "user", "task"), name="one_place_a_person"),
        ),
        migrations.AddConstraint(
            model_name="rubricversion",
            constraint=models.UniqueConstraint(
                fields=("project", "rubric_id", "version"), name="one_row_a_rubric_version"
            ),
        ),
        migrations.AddIndex(
            model_name="queue",
            index=models.Index(fields=["project", "id"], name="queues_in_order"),
        ),
    ]

import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("core", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="StoredRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("run_id", models.CharField(max_length=200)),
                ("revision", models.PositiveIntegerField(default=1)),
                ("span_keys", models.BinaryField()),
                ("span_bytes", models.BigIntegerField()),
                ("grew_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("settled_batch", models.BigIntegerField(null=True)),
                ("occurred_at", models.DateTimeField()),
                ("time_recorded", models.BooleanField()),
                ("name", models.TextField(null=True)),
                ("session_id", models.TextField(null=True)),
                ("user_id", models.TextField(null=True)),
                ("status", models.CharField(max_length=40)),
                ("duration_ms", models.FloatField(null=True)),
                ("has_root", models.BooleanField()),
                ("span_count", models.PositiveIntegerField()),
                ("model_calls", models.PositiveIntegerField()),
                ("error_steps", models.PositiveIntegerField()),
                ("input_tokens", models.BigIntegerField(null=True)),
                ("output_tokens", models.BigIntegerField(null=True)),
                ("sentiment", models.CharField(max_length=10, null=True)),
                ("conversation_id", models.CharField(max_length=200)),
                ("thread_family", models.BigIntegerField(null=True)),
                ("thread_history", models.BigIntegerField(null=True)),
                ("thread_transcript", models.BigIntegerField(null=True)),
                ("tool_list", models.TextField(null=True)),
                ("attributes", models.JSONField()),
                ("input", models.TextField(null=True)),
                ("output", models.TextField(null=True)),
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
            name="SearchEntry",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="runs.storedrun",
                    ),
                ),
                ("terms", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="StoredFragment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("revision", models.PositiveIntegerField()),
                ("data", models.BinaryField()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="fragments",
                        to="runs.storedrun",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UnindexedRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("noted_at", models.DateTimeField(default=django.utils.timezone.now)),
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
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="runs.storedrun"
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
        migrations.AddIndex(
            model_name="storedrun",
            index=models.Index(fields=["project", "occurred_at", "id"], name="runs_in_order"),
        ),
        migrations.AddIndex(
            model_name="storedrun",
            index=models.Index(
                fields=["project", "conversation_id", "occurred_at"], name="runs_by_conversation"
            ),
        ),
        migrations.AddIndex(
            model_name="storedrun",
            index=models.Index(fields=["project", "settled_batch", "grew_at"], name="runs_as_they_settled"),
        ),
        migrations.AddIndex(
            model_name="storedrun",
            index=models.Index(fields=["project", "thread_family"], name="runs_by_thread"),
        ),
        migrations.AddIndex(
            model_name="storedrun",
            index=models.Index(
                condition=models.Q(("session_id", None), ("thread_history__isnull", False)),
                fields=["project", "thread_family"],
                name="runs_to_stitch",
            ),
        ),
        migrations.AddConstraint(
            model_name="storedrun",
            constraint=models.UniqueConstraint(fields=("project", "run_id"), name="one_row_a_run"),
        ),
        migrations.AddConstraint(
            model_name="storedfragment",
            constraint=models.UniqueConstraint(fields=("run", "revision"), name="one_fragment_a_revision"),
        ),
    ]

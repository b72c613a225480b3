import uuid

import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_cache_table"),
        ("evals", "0003_experiments"),
    ]

    operations = [
        migrations.CreateModel(
            name="GateVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("gate_id", models.CharField(max_length=64)),
                ("version", models.PositiveIntegerField()),
                ("name", models.CharField(max_length=120)),
                ("description", models.TextField(blank=True)),
                ("rules_json", models.TextField()),
                ("origin", models.CharField(max_length=64)),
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
            name="GateDecision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("decision_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("outcome", models.CharField(max_length=20)),
                ("release", models.CharField(max_length=120, null=True)),
                ("candidate_title", models.TextField()),
                ("baseline_title", models.TextField(null=True)),
                ("client_reported", models.BooleanField()),
                ("digest", models.CharField(max_length=64)),
                ("zstd_file", models.BinaryField()),
                ("origin", models.CharField(max_length=64)),
                ("channel", models.CharField(max_length=16)),
                ("requested_by", models.CharField(max_length=254)),
                ("decided_at", models.DateTimeField(default=django.utils.timezone.now)),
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
                    "gate",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="decisions",
                        to="evals.gateversion",
                    ),
                ),
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.AddConstraint(
            model_name="gateversion",
            constraint=models.UniqueConstraint(
                fields=("project", "gate_id", "version"), name="one_row_a_gate_version"
            ),
        ),
        migrations.AddIndex(
            model_name="gatedecision",
            index=models.Index(fields=["project", "id"], name="decisions_in_order"),
        ),
    ]

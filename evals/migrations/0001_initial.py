import uuid

import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.db import migrations, models

import evals.models.dollars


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
                ("model", models.CharField(max_length=200, null=True)),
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
            name="ModelPrice",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.CharField(max_length=200)),
                ("input_usd_per_million", evals.models.dollars.DollarsField()),
                ("output_usd_per_million", evals.models.dollars.DollarsField()),
                ("max_input_tokens", models.PositiveIntegerField()),
                ("max_output_tokens", models.PositiveIntegerField()),
                ("breached_at", models.DateTimeField(null=True)),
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
            name="PaidAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("attempt_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("subject_kind", models.CharField(max_length=40)),
                ("subject_ref", models.CharField(max_length=200)),
                ("origin", models.CharField(max_length=64)),
                ("requested_by", models.CharField(max_length=254)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("held", "Held"),
                            ("sending", "Sending"),
                            ("answered", "Answered"),
                            ("failed", "Failed"),
                            ("lost", "Lost"),
                            ("released", "Released"),
                        ],
                        default="held",
                        max_length=16,
                    ),
                ),
                ("admitted_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField(null=True)),
                ("request_digest", models.CharField(max_length=64)),
                ("request_bytes", models.PositiveIntegerField()),
                ("cut_characters", models.PositiveIntegerField()),
                ("redactions", models.PositiveIntegerField()),
                ("policy_revision", models.PositiveIntegerField()),
                ("reserved_usd", evals.models.dollars.DollarsField(null=True)),
                ("cost_usd", evals.models.dollars.DollarsField(null=True)),
                ("cost_source", models.CharField(max_length=16, null=True)),
                ("model", models.CharField(max_length=200, null=True)),
                ("input_tokens", models.PositiveIntegerField(null=True)),
                ("output_tokens", models.PositiveIntegerField(null=True)),
                ("code", models.CharField(max_length=40, null=True)),
                ("reason", models.TextField(null=True)),
                ("retry_at", models.DateTimeField(null=True)),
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
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="PaidDay",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateField()),
                ("charged", models.PositiveIntegerField(default=0)),
                ("held", models.PositiveIntegerField(default=0)),
                ("charged_usd", evals.models.dollars.DollarsField(default=0)),
                ("held_usd", evals.models.dollars.DollarsField(default=0)),
                ("costed", models.PositiveIntegerField(default=0)),
                ("unbounded", models.PositiveIntegerField(default=0)),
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
                    "attempt",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="evals.paidattempt",
                    ),
                ),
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
            name="SamplingRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("rule_id", models.UUIDField()),
                ("subject_kind", models.CharField(max_length=40)),
                ("sampling_rate", models.FloatField()),
                ("per_tick_limit", models.PositiveIntegerField()),
                ("enabled", models.BooleanField()),
                ("filter", models.JSONField()),
                ("lookback_hours", models.PositiveIntegerField()),
                ("conversation_idle_minutes", models.PositiveIntegerField()),
                ("origin", models.CharField(max_length=64)),
                ("origin_name", models.CharField(max_length=254)),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("deleted_at", models.DateTimeField(null=True)),
                ("since", models.DateTimeField()),
                ("seen_batch", models.BigIntegerField(default=0)),
                ("last_slot", models.DateTimeField(null=True)),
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
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("job_id", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("work_id", models.CharField(max_length=32)),
                ("subject_kind", models.CharField(max_length=40)),
                ("subject_ref", models.CharField(max_length=200)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("unmeasurable", "Unmeasurable"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=16,
                    ),
                ),
                ("retry_reason", models.CharField(max_length=40, null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("next_attempt_at", models.DateTimeField(null=True)),
                ("leased_until", models.DateTimeField(null=True)),
                ("claims", models.PositiveSmallIntegerField(default=0)),
                ("finished_at", models.DateTimeField(null=True)),
                ("admitted_at", models.DateTimeField(null=True)),
                ("origin", models.CharField(max_length=64, null=True)),
                ("origin_name", models.CharField(max_length=254, null=True)),
                ("period", models.DateField(null=True)),
                ("admission_used", models.PositiveIntegerField(null=True)),
                ("admission_limit", models.PositiveIntegerField(null=True)),
                ("plan_revision", models.PositiveIntegerField(null=True)),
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
                    "rule",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="evals.samplingrule",
                    ),
                ),
            ],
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
            name="Allowance",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("monthly_limit", models.PositiveIntegerField(null=True)),
                ("revision", models.PositiveIntegerField(default=0)),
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
            options={
                "constraints": [models.UniqueConstraint(fields=("project",), name="one_allowance_a_project")],
            },
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="AllowanceUse",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("period", models.DateField()),
                ("used", models.PositiveIntegerField(default=0)),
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
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "period"), name="one_use_a_month")
                ],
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
                ("paid", models.BooleanField(default=False)),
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
                        condition=models.Q(("finished_at", None)),
                        fields=["paid", "id"],
                        name="unfinished_batches",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("daily_count_limit", models.PositiveIntegerField()),
                ("spend_limit_usd", evals.models.dollars.DollarsField(null=True)),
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
            options={
                "constraints": [models.UniqueConstraint(fields=("project",), name="one_budget_a_project")],
            },
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="ContentPolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("allow", models.JSONField(default=list)),
                ("redact", models.JSONField(default=list)),
                ("revision", models.PositiveIntegerField(default=0)),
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
            options={
                "constraints": [models.UniqueConstraint(fields=("project",), name="one_policy_a_project")],
            },
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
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
        migrations.AddConstraint(
            model_name="modelprice",
            constraint=models.UniqueConstraint(fields=("project", "model"), name="one_price_a_model"),
        ),
        migrations.AddIndex(
            model_name="paidattempt",
            index=models.Index(fields=["project", "id"], name="attempts_in_order"),
        ),
        migrations.AddIndex(
            model_name="paidattempt",
            index=models.Index(fields=["evaluator", "subject_ref"], name="attempts_by_subject"),
        ),
        migrations.AddIndex(
            model_name="paidattempt",
            index=models.Index(fields=["state", "expires_at"], name="attempts_by_state"),
        ),
        migrations.AddConstraint(
            model_name="paidattempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state__in", ["held", "sending"])),
                fields=("evaluator", "subject_kind", "subject_ref"),
                name="one_live_attempt_a_subject",
            ),
        ),
        migrations.AddConstraint(
            model_name="paidday",
            constraint=models.UniqueConstraint(fields=("project", "day", "evaluator"), name="one_sum_a_day"),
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
        migrations.AddConstraint(
            model_name="samplingrule",
            constraint=models.UniqueConstraint(fields=("project", "rule_id"), name="one_row_a_rule"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["project", "created_at", "id"], name="jobs_in_order"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["rule", "status", "id"], name="jobs_by_rule"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["status", "id"], name="jobs_by_status"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(fields=("work_id", "rule"), name="one_job_a_rule_and_subject"),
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

import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_cache_table"),
        ("evals", "0002_datasets"),
        ("runs", "0003_trials"),
    ]

    operations = [
        migrations.CreateModel(
            name="Binding",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("case_id", models.CharField(max_length=200)),
                ("valid", models.BooleanField()),
                ("run_revision", models.PositiveIntegerField()),
                ("duration_ms", models.FloatField(null=True)),
                ("total_tokens", models.BigIntegerField(null=True)),
                ("costed", models.BooleanField(default=False)),
                ("cost_usd", models.FloatField(null=True)),
                ("cost_source", models.CharField(max_length=16, null=True)),
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Experiment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("experiment_id", models.CharField(max_length=64)),
                ("description", models.TextField(blank=True)),
                ("case_attribute", models.CharField(max_length=200, null=True)),
                ("origin", models.CharField(max_length=64)),
                ("requested_by", models.CharField(max_length=254)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Variant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=120)),
                ("filter", models.JSONField(null=True)),
                ("case_attribute", models.CharField(max_length=200, null=True)),
                ("without_case", models.PositiveIntegerField()),
                ("outside_dataset", models.PositiveIntegerField()),
            ],
            managers=[
                ("across_projects", django.db.models.manager.Manager()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="result",
            name="one_result_a_subject",
        ),
        migrations.RemoveConstraint(
            model_name="unmeasurable",
            name="one_unmeasurable_a_subject",
        ),
        migrations.AddField(
            model_name="backfillbatch",
            name="expectations",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="paidattempt",
            name="expectation",
            field=models.CharField(db_default="", default="", max_length=64),
        ),
        migrations.AddField(
            model_name="result",
            name="expectation",
            field=models.CharField(db_default="", default="", max_length=64),
        ),
        migrations.AddField(
            model_name="unmeasurable",
            name="expectation",
            field=models.CharField(db_default="", default="", max_length=64),
        ),
        migrations.AddConstraint(
            model_name="result",
            constraint=models.UniqueConstraint(
                fields=("evaluator", "subject_kind", "subject_ref", "expectation"),
                name="one_result_a_subject",
            ),
        ),
        migrations.AddConstraint(
            model_name="unmeasurable",
            constraint=models.UniqueConstraint(
                fields=("evaluator", "subject_kind", "subject_ref", "expectation"),
                name="one_unmeasurable_a_subject",
            ),
        ),
        migrations.AddField(
            model_name="binding",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="core.project",
            ),
        ),
        migrations.AddField(
            model_name="binding",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.storedrun"
            ),
        ),
        migrations.AddField(
            model_name="experiment",
            name="backfills",
            field=models.ManyToManyField(related_name="+", to="evals.backfill"),
        ),
        migrations.AddField(
            model_name="experiment",
            name="dataset_version",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="evals.datasetversion"
            ),
        ),
        migrations.AddField(
            model_name="experiment",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="core.project",
            ),
        ),
        migrations.AddField(
            model_name="variant",
            name="experiment",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="variants",
                to="evals.experiment",
            ),
        ),
        migrations.AddField(
            model_name="variant",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="core.project",
            ),
        ),
        migrations.AddField(
            model_name="binding",
            name="variant",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="bindings",
                to="evals.variant",
            ),
        ),
        migrations.AddConstraint(
            model_name="experiment",
            constraint=models.UniqueConstraint(
                fields=("project", "experiment_id"), name="one_row_an_experiment"
            ),
        ),
        migrations.AddConstraint(
            model_name="variant",
            constraint=models.UniqueConstraint(fields=("experiment", "name"), name="one_variant_a_name"),
        ),
        migrations.AddIndex(
            model_name="binding",
            index=models.Index(
                condition=models.Q(("costed", False)), fields=["id"], name="uncosted_bindings"
            ),
        ),
        migrations.AddConstraint(
            model_name="binding",
            constraint=models.UniqueConstraint(fields=("variant", "run"), name="one_binding_a_run"),
        ),
    ]

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("evals", "0004_gates")]

    operations = [
        migrations.AddField(model_name="paidattempt", name="replay_id", field=models.UUIDField(null=True)),
        migrations.AddField(
            model_name="paidattempt", name="purpose", field=models.CharField(max_length=16, null=True)
        ),
        *(
            migrations.AlterField(
                model_name=model,
                name="evaluator",
                field=models.ForeignKey(
                    db_index=False,
                    null=True,
                    on_delete=django.db.models.deletion.PROTECT,
                    related_name="+",
                    to="evals.evaluatorversion",
                ),
            )
            for model in ("paidattempt", "paidday")
        ),
        migrations.AddConstraint(
            model_name="paidday",
            constraint=models.UniqueConstraint(
                condition=models.Q(("evaluator", None)),
                fields=("project", "day"),
                name="one_replay_sum_a_day",
            ),
        ),
    ]

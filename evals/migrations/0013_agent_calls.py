from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evals", "0012_backfill_failures"),
    ]

    operations = [
        migrations.AddField(
            model_name="paidday",
            name="agent_charged",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="paidday",
            name="agent_held",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]

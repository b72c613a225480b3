from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evals", "0012_backfill_failures"),
    ]

    operations = [
        migrations.AddField(
            model_name="paidday",
            name="agent_calls",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]

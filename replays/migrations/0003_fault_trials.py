from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0006_verified_addresses"),
        ("replays", "0002_verdict_rule"),
        ("runs", "0016_unrecorded_calls"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="trial",
            name="one_row_a_trial",
        ),
        migrations.AddField(
            model_name="replay",
            name="max_fault_trials",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="replaytest",
            name="faults_planned",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="trial",
            name="injected",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="trial",
            name="is_fault_trial",
            field=models.BooleanField(default=False),
        ),
        migrations.AddConstraint(
            model_name="trial",
            constraint=models.UniqueConstraint(
                fields=("test", "number", "is_fault_trial"), name="one_row_a_trial"
            ),
        ),
    ]

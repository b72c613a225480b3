from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0002_cache_table"),
        ("runs", "0002_search_index"),
    ]

    operations = [
        migrations.AddField(
            model_name="storedrun",
            name="replay_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddIndex(
            model_name="storedrun",
            index=models.Index(
                condition=models.Q(("replay_id__isnull", False)), fields=["replay_id"], name="runs_by_replay"
            ),
        ),
    ]

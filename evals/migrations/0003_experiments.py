from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("evals", "0002_datasets")]

    operations = []

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("evals", "0004_gates")]

    operations = []

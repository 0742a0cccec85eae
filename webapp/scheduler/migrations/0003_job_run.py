import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0002_devices"),
        ("runs", "0008_stop_now"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="run",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="jobs", to="runs.run"
            ),
        ),
    ]

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0004_explorer"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="earlier_seconds",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="external_path",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="gpus",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="worker",
            name="usage",
            field=models.JSONField(null=True),
        ),
    ]

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0006_pairs")]

    operations = [
        migrations.AddField(model_name="run", name="claim", field=models.PositiveIntegerField(default=0)),
        migrations.AddField(model_name="run", name="interruptions", field=models.JSONField(default=list)),
        migrations.AddField(
            model_name="run", name="pause_requested", field=models.BooleanField(default=False)
        ),
        migrations.AlterField(
            model_name="run",
            name="status",
            field=models.CharField(
                choices=[
                    ("queued", "Queued"),
                    ("running", "Running"),
                    ("paused", "Paused"),
                    ("finished", "Finished"),
                    ("stopped", "Stopped"),
                    ("failed", "Failed"),
                ],
                db_index=True,
                default="queued",
                max_length=16,
            ),
        ),
    ]

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0003_catalog")]

    operations = [
        migrations.CreateModel(
            name="Stretch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("step", models.PositiveIntegerField()),
                ("metric", models.TextField()),
                ("values", models.BinaryField()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stretches",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.AddIndex("stretch", models.Index(fields=["run", "step"], name="stretch_step")),
        migrations.AddField("rollout", "attempt", models.PositiveIntegerField(null=True)),
        migrations.AddField("rollout", "offset", models.PositiveBigIntegerField(null=True)),
        migrations.AddIndex("event", models.Index(fields=["run", "kind", "step"], name="event_step")),
        migrations.AddIndex("rollout", models.Index(fields=["run", "reward"], name="rollout_reward")),
        # This also made the full-text index, which 0010 makes anew over the columns that it adds.
    ]

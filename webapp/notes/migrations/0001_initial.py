import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("runs", "0003_catalog"),
    ]

    operations = [
        migrations.CreateModel(
            name="Note",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("set", models.TextField(blank=True, default="")),
                ("step", models.PositiveIntegerField()),
                ("problem_id", models.CharField(max_length=64)),
                ("sample", models.PositiveIntegerField()),
                ("flagged", models.BooleanField(default=False)),
                ("text", models.TextField(blank=True, max_length=4000)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="answer_notes",
                        to="runs.run",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("run", "set", "step", "problem_id", "sample"), name="note_place"
                    )
                ],
            },
        ),
    ]

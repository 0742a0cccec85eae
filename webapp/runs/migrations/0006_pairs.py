from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0005_devices"),
    ]

    operations = [
        migrations.AddField(model_name="answer", name="chosen_score", field=models.FloatField(null=True)),
        migrations.AddField(model_name="answer", name="rejected_score", field=models.FloatField(null=True)),
        migrations.AddField(
            model_name="answer", name="chosen_length", field=models.PositiveIntegerField(null=True)
        ),
        migrations.AddField(
            model_name="answer", name="rejected_length", field=models.PositiveIntegerField(null=True)
        ),
        migrations.AddField(model_name="answer", name="rejected", field=models.TextField(null=True)),
        migrations.AddField(model_name="answer", name="history", field=models.JSONField(null=True)),
    ]

from django.db import migrations, models

from webapp.runs import fulltext


class Migration(migrations.Migration):
    dependencies = [("runs", "0009_other_trainers")]

    operations = [
        migrations.RunPython(
            lambda _, editor: fulltext.uninstall(editor.connection), migrations.RunPython.noop
        ),
        migrations.AddField("answer", "episode", models.TextField(null=True)),
        migrations.AddField("answer", "tags", models.TextField(null=True)),
        migrations.AddField("rollout", "episode", models.TextField(null=True)),
        migrations.AddField("rollout", "tags", models.TextField(null=True)),
        migrations.AddField("rollout", "searched", models.TextField(null=True)),
        migrations.RunPython(
            lambda _, editor: fulltext.install(editor.connection),
            lambda _, editor: fulltext.uninstall(editor.connection),
        ),
    ]

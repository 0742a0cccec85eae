"""The Django app of the notes on answers."""

from django.apps import AppConfig


class NotesConfig(AppConfig):
    """Keeps the app's label apart from its package's name."""

    name = "webapp.notes"
    label = "review"  # names its tables in stored databases

from django.apps import AppConfig


class NotesConfig(AppConfig):
    name = "webapp.notes"
    label = "review"  # names its tables in stored databases

from django.apps import AppConfig


class SchedulerConfig(AppConfig):
    name = "webapp.scheduler"
    label = "jobs"  # names its tables in stored databases

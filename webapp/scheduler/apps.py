"""The scheduler's Django app."""

from django.apps import AppConfig


class SchedulerConfig(AppConfig):
    """Gives the app its label."""

    name = "webapp.scheduler"
    label = "jobs"  # names its tables in stored databases

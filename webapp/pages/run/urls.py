"""The routes of a run's overview, rollouts, settings and files."""

from django.urls import path

from webapp.pages.run import downloads, episodes, explorer, rollouts, views
from webapp.runs.models import Answer, Rollout

urlpatterns = [
    path("runs/<int:pk>/", views.overview, name="run"),
    path("runs/<int:pk>/rollouts/", rollouts.by_step, name="rollouts"),
    path("runs/<int:pk>/explorer/", explorer.explorer, name="explorer"),
    path("runs/<int:pk>/rollouts/<int:sample>.txt", downloads.text, {"model": Rollout}, name="rollout-text"),
    path("runs/<int:pk>/answers/<int:sample>.txt", downloads.text, {"model": Answer}, name="answer-text"),
    path("runs/<int:pk>/rollouts/<int:sample>/", episodes.whole, {"model": Rollout}, name="rollout-episode"),
    path("runs/<int:pk>/answers/<int:sample>/", episodes.whole, {"model": Answer}, name="answer-episode"),
    path("runs/<int:pk>/export/<slug:what>.<slug:extension>", downloads.export, name="run-export"),
    path("runs/<int:pk>/report.html", downloads.report, name="run-report"),
    path("runs/<int:pk>/settings/", views.settings, name="run-settings"),
    path("runs/<int:pk>/config.toml", views.config_file, name="run-config"),
    path("runs/<int:pk>/log.txt", views.log_file, name="run-log"),
    path("runs/<int:pk>/stop/", views.stop, name="stop"),
]

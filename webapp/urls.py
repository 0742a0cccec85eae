from django.urls import path
from django.views.generic import RedirectView

from webapp.accounts import views as accounts
from webapp.launch import views as launch
from webapp.runs.views import evaluation, rollouts, runs

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="runs")),
    path("sign-in/", accounts.sign_in, name="sign-in"),
    path("sign-out/", accounts.sign_out, name="sign-out"),
    path("runs/", runs.index, name="runs"),
    path("runs/new/", launch.new_run, name="new-run"),
    path("runs/new/preview/", launch.preview, name="preview"),
    path("runs/<int:pk>/", runs.overview, name="run"),
    path("runs/<int:pk>/rollouts/", rollouts.by_step, name="rollouts"),
    path("runs/<int:pk>/evaluation/", evaluation.side_by_side, name="evaluation"),
    path("runs/<int:pk>/settings/", runs.settings, name="run-settings"),
    path("runs/<int:pk>/config.toml", runs.config_file, name="run-config"),
    path("runs/<int:pk>/log.txt", runs.log_file, name="run-log"),
    path("runs/<int:pk>/stop/", runs.stop, name="stop"),
]

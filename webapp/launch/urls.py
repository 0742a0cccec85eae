"""The routes of the new-run form and of the Verifiers page."""

from django.urls import path

from webapp.launch import trial, views

urlpatterns = [
    path("runs/new/", views.new_run, name="new-run"),
    path("runs/new/preview/", views.preview, name="preview"),
    path("runs/new/outline/", views.outline, name="outline"),
    path("runs/new/sample/", views.start_sample, name="start-sample"),
    path("runs/new/sample/<int:pk>/", views.sample, name="sample"),
    path("verifiers/", trial.trial, name="trial"),
    path("verifiers/<int:pk>/", trial.trial, name="trial"),
]

"""The routes of a run's Model tab, and of a new evaluation."""

from django.urls import path

from webapp.pages.weights import archive, evaluating, merging, views

urlpatterns = [
    path("runs/<int:pk>/model/", views.model, name="run-model"),
    path("runs/<int:pk>/model/questions/<int:job>/", views.model, name="run-question"),
    path("runs/<int:pk>/model/<int:step>.tar", archive.download, name="run-download"),
    path("runs/<int:pk>/model/<int:step>-merged.tar", archive.download_merged, name="run-download-merged"),
    path("runs/<int:pk>/model/merged/remove/", merging.discard, name="run-discard-merged"),
    path("evaluations/new/", evaluating.new_evaluation, name="new-evaluation"),
]

"""The routes of the list of runs, and of what is done with several."""

from django.urls import path

from webapp.pages.compare import comparing, deleting, editing, listing

urlpatterns = [
    path("runs/", listing.index, name="runs"),
    path("runs/compare/", comparing.compare, name="compare"),
    path("runs/selection/", editing.act, name="act-on-runs"),
    path("runs/delete/", deleting.delete_runs, name="delete-runs"),
    path("runs/<int:pk>/about/", editing.about, name="run-about"),
]

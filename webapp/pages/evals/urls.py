"""The routes of a run's evaluations."""

from django.urls import path

from webapp.notes import views as notes
from webapp.pages.evals import evaluation, history

urlpatterns = [
    path("runs/<int:pk>/evaluation/", evaluation.side_by_side, name="evaluation"),
    path("runs/<int:pk>/evaluation/note/", notes.save, name="note"),
    path("runs/<int:pk>/sets/", evaluation.of_a_set, name="evaluation-set"),
    path("runs/<int:pk>/history/", history.by_problem, name="history"),
]

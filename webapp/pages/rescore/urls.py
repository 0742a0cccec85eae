"""The routes of a run's Rescore tab, and of its marks."""

from django.urls import path

from webapp.pages.rescore import views

urlpatterns = [
    path("runs/<int:pk>/rescore/", views.rescore, name="rescore"),
    path("runs/<int:pk>/rescore/<int:job>/", views.rescore, name="rescored"),
    path("runs/<int:pk>/survey/", views.survey, name="survey"),
    path("runs/<int:pk>/survey/<int:job>/", views.survey, name="surveyed"),
    path("runs/<int:pk>/marks/", views.mark, name="mark"),
]

from django.urls import path

from webapp.pages.workers import views

urlpatterns = [
    path("workers/", views.workers, name="workers"),
    path("runs/<int:pk>/pause/", views.pause, name="pause"),
    path("runs/<int:pk>/resume/", views.resume, name="resume"),
]

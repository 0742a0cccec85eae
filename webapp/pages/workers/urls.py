"""The routes of the Workers page, of pausing and resuming, and of short jobs."""

from django.urls import path

from webapp.pages.workers import views

urlpatterns = [
    path("workers/", views.workers, name="workers"),
    path("runs/<int:pk>/pause/", views.pause, name="pause"),
    path("runs/<int:pk>/resume/", views.resume, name="resume"),
    path("jobs/<int:pk>/progress/", views.job_progress, name="job-progress"),
    path("jobs/<int:pk>/cancel/", views.cancel_job, name="job-cancel"),
]

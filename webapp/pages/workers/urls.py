"""The routes of the Workers page, of pausing, resuming and extending, and of short jobs."""

from django.urls import path

from webapp.pages.workers import extending, views

urlpatterns = [
    path("workers/", views.workers, name="workers"),
    path("runs/<int:pk>/pause/", views.pause, name="pause"),
    path("runs/<int:pk>/resume/", views.resume, name="resume"),
    path("runs/<int:pk>/extend/", extending.extend, name="extend"),
    path("runs/<int:pk>/checkpoint/free/", extending.free_checkpoint, name="free-checkpoint"),
    path("jobs/<int:pk>/progress/", views.job_progress, name="job-progress"),
    path("jobs/<int:pk>/cancel/", views.cancel_job, name="job-cancel"),
]

from django.urls import include, path
from django.views.generic import RedirectView

from webapp.jobs import views as jobs

handler403 = "webapp.accounts.middleware.refused"
urlpatterns = [
    path("", RedirectView.as_view(pattern_name="runs"), name="home"),
    path("", include("webapp.accounts.urls")),
    path("jobs/<int:pk>/progress/", jobs.progress, name="job-progress"),
    path("jobs/<int:pk>/cancel/", jobs.cancel, name="job-cancel"),
    path("datasets/", include("webapp.library.urls")),
    path("", include("webapp.api.urls")),
    path("", include("webapp.fleet.urls")),
    *(path("", include(f"webapp.{app}.urls")) for app in ("catalog", "launch", "results", "review", "runs")),
]

from django.urls import include, path
from django.views.generic import RedirectView

from webapp.pages.workers import jobs

handler403 = "webapp.accounts.middleware.refused"
urlpatterns = [
    path("", RedirectView.as_view(pattern_name="runs"), name="home"),
    path("", include("webapp.accounts.urls")),
    path("jobs/<int:pk>/progress/", jobs.progress, name="job-progress"),
    path("jobs/<int:pk>/cancel/", jobs.cancel, name="job-cancel"),
    path("datasets/", include("webapp.datasets.urls")),
    path("", include("webapp.api.urls")),
    path("", include("webapp.launch.urls")),
    *(
        path("", include(f"webapp.pages.{name}.urls"))
        for name in ("workers", "compare", "weights", "evals", "run")
    ),
]

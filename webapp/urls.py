from django.urls import include, path
from django.views.generic import RedirectView

from webapp.accounts import views as accounts
from webapp.jobs import views as jobs

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="runs")),
    path("sign-in/", accounts.sign_in, name="sign-in"),
    path("sign-out/", accounts.sign_out, name="sign-out"),
    path("jobs/<int:pk>/progress/", jobs.progress, name="job-progress"),
    path("jobs/<int:pk>/cancel/", jobs.cancel, name="job-cancel"),
    path("datasets/", include("webapp.library.urls")),
    path("", include("webapp.api.urls")),
    path("", include("webapp.fleet.urls")),
    *(path("", include(f"webapp.{app}.urls")) for app in ("catalog", "launch", "results", "review", "runs")),
]

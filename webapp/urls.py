from django.urls import include, path
from django.views.generic import RedirectView

handler403 = "webapp.accounts.middleware.refused"
urlpatterns = [
    path("", RedirectView.as_view(pattern_name="runs"), name="home"),
    path("", include("webapp.accounts.urls")),
    path("datasets/", include("webapp.datasets.urls")),
    path("", include("webapp.api.urls")),
    path("", include("webapp.launch.urls")),
    *(
        path("", include(f"webapp.pages.{name}.urls"))
        for name in ("workers", "compare", "weights", "evals", "rescore", "run")
    ),
]

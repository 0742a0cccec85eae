"""The routes under /datasets/."""

from django.urls import path

from webapp.datasets import deleting, imports, views

urlpatterns = [
    path("", views.index, name="datasets"),
    path("upload/", imports.upload, name="dataset-upload"),
    path("hub/", imports.from_hub, name="dataset-hub"),
    path("runs/<int:pk>/", imports.from_run, name="dataset-from-run"),
    path("imports/<int:pk>/", imports.follow, name="dataset-import"),
    path("imports/<int:pk>/retry/", imports.retry, name="dataset-retry"),
    path("imports/<int:pk>/discard/", imports.discard, name="dataset-discard"),
    path("<str:name>@<int:number>/", views.rows, name="dataset"),
    path("<str:name>@<int:number>/skipped/", views.skipped, name="dataset-skipped"),
    path("<str:name>@<int:number>/rows.jsonl", views.download, name="dataset-download"),
    path("<str:name>@<int:number>/columns/", imports.remap, name="dataset-remap"),
    path("<str:name>/delete/", deleting.confirm, name="dataset-delete"),
]

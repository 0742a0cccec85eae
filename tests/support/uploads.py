"""Uploads a dataset and runs its import."""

from django.core.files.uploadedfile import SimpleUploadedFile

from tests.support.workers import run_queued_jobs


def upload(client, name, text, **fields):
    return client.post("/datasets/upload/", {"file": SimpleUploadedFile(name, text.encode()), **fields})


def finish(client, response):
    run_queued_jobs("test")
    return client.get(response.url, follow=True)

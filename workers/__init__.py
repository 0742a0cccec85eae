"""Celery workers: claim a run, supervise its process, ingest its events. All of it is internal."""

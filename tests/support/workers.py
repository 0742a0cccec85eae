"""Runs a worker's parts beside a test."""

import threading

from django.db import connection

from workers.claims import claim_job
from workers.supervisor import supervise

TRIAL = {"verifier": "exact", "template": "", "prompt": "", "response": "Answer: <i>x", "reference": "<I>X"}


def run_queued_jobs(worker):
    while job := claim_job(worker):
        supervise(job, threading.Event())


def in_thread(function, *arguments):
    try:
        return function(*arguments)
    finally:
        connection.close()

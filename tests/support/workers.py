"""Runs a worker's parts beside a test."""

from django.db import connection

TRIAL = {"verifier": "exact", "template": "", "prompt": "", "response": "Answer: <i>x", "reference": "<I>X"}


def in_thread(function, *arguments):
    try:
        return function(*arguments)
    finally:
        connection.close()

"""The Workers page, pausing and resuming a run, and following a short job."""

"""The names of the files in a short job's folder, through which it and its worker talk."""

REQUEST, PROGRESS, OUTCOME = "request.json", "progress.json", "outcome.json"

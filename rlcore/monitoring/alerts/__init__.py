"""Alerts: what has gone wrong with a run, read from its events. docs/runs.md lists them."""

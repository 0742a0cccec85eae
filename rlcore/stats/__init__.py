"""Intervals, tests and verdicts, computed from an evaluation's rows."""

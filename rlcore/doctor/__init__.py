"""Checks a machine with no download: what it has, and then a real run on each engine."""

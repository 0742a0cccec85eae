"""Runs: their queue, their index in the database, and their pages."""

"""The database's index of runs: models and queries, and no pages."""

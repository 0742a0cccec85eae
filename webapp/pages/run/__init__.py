"""One run's overview, charts, rollouts and settings."""

"""What follows a run's events: alerts, and trackers such as TensorBoard."""

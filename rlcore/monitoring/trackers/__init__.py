"""Copies a run's metrics to TensorBoard and Weights & Biases. docs/runs.md describes it."""

"""Copies a run's metrics to TensorBoard and Weights & Biases. docs/integrations.md describes it."""

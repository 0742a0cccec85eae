"""Advantages, and the objectives that the trainer minimises."""

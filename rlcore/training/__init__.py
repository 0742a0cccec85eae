"""The trainer, and the loop of steps, evaluations and checkpoints around it."""

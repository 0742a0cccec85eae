"""Sampling and grading completions, for training, evaluation and preflight."""

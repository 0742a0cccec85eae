"""Evaluations problem by problem: side by side, over time, and with notes."""

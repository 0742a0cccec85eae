"""Preference pairs: which layout rows are in, and each row as a prompt with a chosen and a rejected reply."""

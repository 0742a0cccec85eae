"""Runs side by side: the list, their names and tags, and comparisons."""

"""The new-run form."""

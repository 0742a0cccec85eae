"""The flags and notes that people put on answers."""

"""The WebSocket that keeps a run's open pages up to date."""

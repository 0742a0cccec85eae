"""The commands that use a dashboard's REST API."""

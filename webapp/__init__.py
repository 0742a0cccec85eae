"""The dashboard. Its Python modules are internal."""

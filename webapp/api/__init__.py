"""The REST API under /api/, and /health/."""

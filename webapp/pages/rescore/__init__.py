"""A run's Rescore tab: other rewards on its rollouts, the judge's surveys of them, and marks."""

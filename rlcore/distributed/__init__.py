"""Several processes, or ranks, on one run. Rank 0 runs the loop, and the others join in its calls."""

"""The queues of runs and short jobs, and which worker and GPUs each one gets."""

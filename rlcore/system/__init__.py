"""Disks, GPUs, processes and secrets. Nothing here knows what a run is."""

"""Slurm: the login node, the batch script and its jobs."""

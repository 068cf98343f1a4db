"""Slurm, and Google's A4 High clusters."""

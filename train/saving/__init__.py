"""Checkpoints to resume from, and snapshots to choose from."""

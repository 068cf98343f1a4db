"""Prepares a run, starts `accelerate launch`, and watches it. It imports no torch."""

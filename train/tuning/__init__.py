"""Timed trials of the settings that change only speed."""

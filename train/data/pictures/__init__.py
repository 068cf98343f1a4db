"""Captioned pictures, as a kind of data."""

"""Finds and reads what users bring: text, pictures, folders, shards and models. Both sides use it."""

"""The user's side of `tune`."""

"""What users bring: text, pictures, folders, shards and models. The user's side and the trainer both use this."""

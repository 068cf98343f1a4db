"""`task: script`: the user's own program, under `accelerate launch`."""

"""The one training loop, with its step, checkpoints and logs. It knows no task and no kind of sample."""

"""What is trained. Each task implements `train.tasks.task.Task`."""

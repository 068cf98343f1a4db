"""What each task needs and allows, known without torch."""

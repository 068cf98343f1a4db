"""Generated data, and the stand-ins for what a test machine lacks."""

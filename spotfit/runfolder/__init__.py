"""The run folder, and the files by which the sides of a run talk to each other."""

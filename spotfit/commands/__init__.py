"""What each command does. `tasks.py` declares the flags, and calls one function of this package for each command."""

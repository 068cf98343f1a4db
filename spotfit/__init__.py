"""The user's side of Spotfit. It never imports torch."""

__version__ = "0.1.0"

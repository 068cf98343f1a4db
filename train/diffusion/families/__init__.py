"""The trainer's side of each family of diffusion models."""

"""Text-to-image training, for any family of diffusion models."""

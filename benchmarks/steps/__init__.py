"""One training step, as Spotfit takes it and as stock diffusers or transformers does."""

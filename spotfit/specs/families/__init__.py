"""What each family of diffusion models is made of, known without torch."""

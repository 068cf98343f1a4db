"""The training image: what goes into it, and its way through the Docker engine to a registry."""

"""The parts that the families' tiny pipelines share. Stored runs depend on their weights, which must not change."""

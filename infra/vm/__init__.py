"""What runs on a VM or a GPU box, outside the container. It needs only Python 3.8 and its standard library."""

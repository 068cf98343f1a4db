"""`inspect`: what training will see, found by the loader that training uses."""

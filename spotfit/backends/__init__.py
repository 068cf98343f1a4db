"""Where machines come from.

A place that rents machines by the hour implements `backend.Backend`, and has a line in `backend_registry.py`. The
modules beside those two work for any of them. `slurm` and `a4` serve clusters, which have targets of their own.
"""

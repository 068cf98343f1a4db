"""A `cuda` device that holds no data, under torch's CPU build. Real-size models train on it in seconds.

Its tensors are ordinary ones whose addresses lead nowhere, so autograd, CUDA's autocast, DDP and `fully_shard` are
torch's own. It sees shapes, dtypes, devices and allocations. It sees no values, kernel limits, workspaces,
fragmentation or NCCL. It changes torch for good, so it needs a process of its own:

    backend.restart_with_backend()
    meter = machine.plug_in(CARDS["T4"])
"""

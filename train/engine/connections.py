"""Runs each collective once while the GPU is still empty.

NCCL makes a group's communicator at its first collective, and each algorithm's buffers when it first picks that
algorithm, which depends on the collective and on its size. It takes that memory from the driver, where torch's cache
cannot give way to it and no back-off can help.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

# Of a whole message, in fp32: from a step's few figures to a large block's weights, 256 MB.
ELEMENTS = {"cuda": [1 << power for power in range(2, 27, 3)], "cpu": [4]}
Collective = Callable[[torch.Tensor, Any], object]
"""Takes a row for each process, and the group."""


def connect_replicas(place: torch.device) -> None:
    """For the group of all processes, which DDP and `Ranks` use."""
    _connect(dist.group.WORLD, (_all_reduce, _broadcast, _all_gather), place)


def connect_mesh(mesh: Any, place: torch.device) -> None:
    """For the groups of a sharded model: those that share out its weights, and those that hold the same part."""
    _connect(mesh.get_group("shard"), (_all_gather, _reduce_scatter, _all_reduce), place)
    if "replicate" in mesh.mesh_dim_names:
        _connect(mesh.get_group("replicate"), (_all_reduce,), place)


def _connect(group: Any, collectives: Sequence[Collective], place: torch.device) -> None:
    count = dist.get_world_size(group)
    for elements in ELEMENTS[place.type]:
        for collective in collectives:
            collective(torch.zeros(count, max(1, elements // count), device=place), group)
    if place.type == "cuda":
        torch.cuda.synchronize(place)
        torch.cuda.empty_cache()


def _all_reduce(rows: torch.Tensor, group: Any) -> None:
    dist.all_reduce(rows, group=group)


def _broadcast(rows: torch.Tensor, group: Any) -> None:
    dist.broadcast(rows, group=group, group_src=0)


def _all_gather(rows: torch.Tensor, group: Any) -> None:
    dist.all_gather(list(rows), torch.zeros_like(rows[0]), group)


def _reduce_scatter(rows: torch.Tensor, group: Any) -> None:
    dist.reduce_scatter(torch.empty_like(rows[0]), list(rows), group=group)

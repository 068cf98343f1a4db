"""Puts a model on the device: a whole replica in each process, or a part of it, by torch's `fully_shard`."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from spotfit.console import log, size_text
from spotfit.gpus import Gpu
from spotfit.recipe.schema import Sharding
from spotfit.specs.fit_policy import state_bytes
from spotfit.specs.task_spec import spec_of
from train.engine.connections import connect_mesh
from train.gpu.device import Device
from train.session import Session

LARGE_MODEL = 10**9


def put_on_device(
    model: torch.nn.Module, blocks: Sequence[torch.nn.Module], session: Session, device: Device
) -> Sharding:
    """Moves the model to the device, sharded by its blocks if the fit policy says so, and returns how.

    Trained weights become fp32 a block at a time, so that no process ever holds all of them like that.
    """
    recipe, each_node = session.recipe, session.processes // session.nodes
    trained = sum(each.numel() for each in model.parameters() if each.requires_grad)
    frozen = sum(each.nbytes for each in model.parameters() if not each.requires_grad)
    if spec_of(recipe).has_reference(recipe):
        frozen += 4 * trained
    state = state_bytes(trained, frozen, recipe.train.optimizer, has_ema=bool(recipe.train.ema))
    smallest_gpu = min((gpu.memory for gpu in session.gpus), default=None)
    sharding = (session.refit or session.fit_policy.first(state, smallest_gpu)).sharding
    if sharding == "none":
        _own_copies(model.parameters(), device)
        model.to(device.place)
        return sharding

    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    shape = (session.nodes, each_node) if sharding == "node" and session.nodes > 1 else (session.processes,)
    mesh = init_device_mesh(device.place.type, shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
    connect_mesh(mesh, device.place)
    precision = MixedPrecisionPolicy(device.dtype, torch.float32, cast_forward_inputs=False)
    for module in (*blocks, model):
        _own_copies((each for each in module.parameters() if not is_sharded(each)), device)
        # The root too, or it would keep a whole copy from before a checkpoint was loaded.
        root: Any = fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
    root.set_reduce_scatter_unused_params(True)  # experts that one process's tokens never reach
    log.info("Its %s of weights, gradients and optimizer are sharded over %d processes.", size_text(state), shape[-1])
    if session.is_first and (warning := slow_link_warning(sum(map(torch.numel, model.parameters())), session.gpus)):
        log.warning("%s", warning)
    return sharding


def slow_link_warning(parameters: int, gpus: Sequence[Gpu]) -> str | None:
    if parameters < LARGE_MODEL or len(gpus) < 2 or all(gpu.nvlink_peers >= len(gpus) - 1 for gpu in gpus):
        return None
    return (
        f"These {len(gpus)} GPUs are not all joined by NVLink, so every micro-batch sends {parameters / 1e9:.1f}B "
        "parameters over PCIe three times. Expect it to crawl. A node with NVLink, or train.method: lora, avoids that."
    )


def _own_copies(parameters: Iterable[torch.nn.Parameter], device: Device) -> None:
    """Copies the trained weights off their mapped file, as fp32: on a CPU too, so that each start aligns them alike."""
    for parameter in parameters:
        if parameter.requires_grad:
            parameter.data = parameter.data.to(device.place, torch.float32, copy=True)


def is_sharded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "to_local")


def own_part(tensor: Any) -> torch.Tensor:
    return tensor.detach().to_local() if is_sharded(tensor) else tensor


def whole(tensor: Any) -> torch.Tensor:
    """The whole of a tensor that may be sharded. Every process must ask."""
    return tensor.detach().full_tensor() if is_sharded(tensor) else tensor.detach()


def part_number(tensor: Any) -> tuple[int, int]:
    """Which part this process holds, and of how many."""
    return (tensor.device_mesh.get_local_rank("shard"), tensor.device_mesh.size(-1)) if is_sharded(tensor) else (0, 1)


def own_rows(tensor: torch.Tensor) -> slice:
    number, parts = part_number(tensor)
    each = -(-len(tensor) // parts)
    return slice(number * each, (number + 1) * each)


def sharded_like(parameter: Any, part: torch.Tensor) -> torch.Tensor:
    if not (is_sharded(parameter) and part.ndim):
        return part
    from torch.distributed.tensor import DTensor

    layout = {"shape": parameter.shape, "stride": parameter.stride()}
    return DTensor.from_local(part, parameter.device_mesh, parameter.placements, **layout)

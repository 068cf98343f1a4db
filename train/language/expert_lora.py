"""A LoRA for each of a layer's fused experts, with the tensors of peft's `target_parameters`.

peft adds the change to a copy of all the experts' weights in each pass, keeps that copy for the backward pass, and
takes its whole gradient. Here each token passes through its own experts' two narrow matrices.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.integrations.moe import _grouped_mm

from spotfit.recipe.schema import Lora
from spotfit.specs.text_targets import EXPERT_MATRICES
from train.models.kernels import with_forward

_RANK_STEP = 8  # grouped products need rows of a multiple of 16 bytes


def expert_matrices(module: torch.nn.Module) -> list[str]:
    """The names of its fused matrices, if it holds experts in transformers' common form."""
    if not hasattr(module, "has_gate"):
        return []
    return [name for name, _ in module.named_parameters(recurse=False) if name in EXPERT_MATRICES]


def adapt_experts(experts: Any, matrices: list[str], lora: Lora) -> None:
    """Adds `lora_A_MATRIX` and `lora_B_MATRIX` for each of the matrices. The caller fills them."""
    for matrix in matrices:
        weight = getattr(experts, matrix)
        count, inputs, outputs = weight.shape if experts.is_transposed else weight.mT.shape
        for side, shape in (("A", (count * lora.rank, inputs)), ("B", (outputs, lora.rank * count))):
            setattr(experts, f"lora_{side}_{matrix}", torch.nn.Parameter(torch.zeros(shape, device=weight.device)))
    experts.lora_scale, experts.lora_drop_rate = lora.alpha / lora.rank, lora.dropout
    experts.__class__ = with_forward(experts.__class__, _adapted_forward)


def by_expert(down: Tensor, up: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """peft's two flat matrices, as (experts, rank, inputs) and (experts, outputs, rank)."""
    return down.unflatten(0, (count, -1)), up.unflatten(1, (-1, count)).permute(2, 0, 1)


def _adapted_forward(experts: Any, tokens: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    owners, order = top_k_index.flatten().sort(stable=True)
    numbers = torch.arange(len(experts.down_proj), device=owners.device)
    ends = torch.searchsorted(owners, numbers, right=True, out_int32=True)
    rows = tokens[order // top_k_index.shape[-1]]
    if experts.has_gate:
        rows = experts._apply_gate(_projected(experts, "gate_up_proj", rows, owners, ends))
    else:
        rows = experts.act_fn(_projected(experts, "up_proj", rows, owners, ends))
    rows = _projected(experts, "down_proj", rows, owners, ends)
    if experts.has_post_expert_norm:
        rows = experts._apply_post_expert_norm(rows, owners)
    by_token = rows[order.argsort()].unflatten(0, top_k_index.shape)
    return (by_token * top_k_weights[..., None]).sum(1).to(tokens.dtype)


def _projected(experts: Any, matrix: str, rows: Tensor, owners: Tensor, ends: Tensor) -> Tensor:
    """The rows, which are sorted by expert, each through its expert's matrix. `ends` says where each one's end."""
    weight = getattr(experts, matrix)
    outputs = _grouped_mm(rows, weight if experts.is_transposed else weight.mT, ends)
    if experts.has_bias:
        outputs = outputs + getattr(experts, f"{matrix}_bias")[owners]
    if not hasattr(experts, f"lora_A_{matrix}"):
        return outputs
    down, up = (getattr(experts, f"lora_{side}_{matrix}").to(weight.dtype) for side in "AB")
    down, up = by_expert(down, up, len(weight))
    spare = -down.shape[1] % _RANK_STEP
    down, up = F.pad(down, (0, 0, 0, spare)), F.pad(up, (0, spare)).contiguous()
    narrow = _grouped_mm(F.dropout(rows, experts.lora_drop_rate, experts.training), down.mT, ends)
    return outputs.add(_grouped_mm(narrow, up.mT, ends), alpha=experts.lora_scale)

"""Trains the embeddings and the head beside a LoRA: the rows of some tokens, or all of them.

The model's own weights stay frozen, and the trained rows stand in for theirs. peft, whose files these are stored as,
would copy the whole table for a few rows, and take its whole gradient, for each chunk of logits.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from spotfit.errors import SpotfitError
from train.language.weights import Weights
from train.models.kernels import with_forward

ROWS = ".token_adapter.trainable_tokens_delta"  # after a layer's name, in peft's files


class TrainedEmbeddings:
    """Gives the two layers a parameter `trained_rows`, which they share if they are tied. `ids` of None means all."""

    def __init__(self, model: Any, ids: list[int] | None) -> None:
        names = {module: name for name, module in model.named_modules()}
        table, head = model.get_input_embeddings(), model.get_output_embeddings()
        if hasattr(head, "base_layer"):
            raise SpotfitError(
                f"train.lora.targets has {names[head]}, which data.new_tokens or train.lora.embeddings trains.\n"
                "Remove it from the targets."
            )
        self.table_name, self.head_name, self.ids = names[table], names[head], ids
        self.is_tied = head.weight is table.weight
        self.bias = None if head.bias is None else head.bias.detach().cpu()
        for layer, forward in ((table, _looked_up), (head, _logits)):
            rows = layer.weight.detach() if ids is None else layer.weight[ids]
            is_shared = layer is head and self.is_tied
            layer.trained_rows = (
                table.trained_rows if is_shared else torch.nn.Parameter(rows.to(torch.float32, copy=True))
            )
            numbers = None if ids is None else torch.tensor(ids, device=rows.device)
            layer.register_buffer("trained_ids", numbers, persistent=False)
            layer.own_class = layer.__class__
            layer.__class__ = with_forward(layer.own_class, forward)

    def settings(self) -> dict[str, Any]:
        """For peft's config."""
        table, head = (name.rpartition(".")[2] for name in (self.table_name, self.head_name))
        if self.ids is None:
            return {"modules_to_save": [table, head], "ensure_weight_tying": self.is_tied}
        return {"trainable_token_indices": dict.fromkeys([table] if self.is_tied else [table, head], self.ids)}

    def stored(self, weights: Weights) -> Weights:
        """Its tensors among the trained `weights`, as peft names them."""
        table = weights[f"{self.table_name}.trained_rows"]
        head = table.clone() if self.is_tied else weights[f"{self.head_name}.trained_rows"]
        if self.ids is None:
            bias = {} if self.bias is None else {f"{self.head_name}.bias": self.bias}
            return {f"{self.table_name}.weight": table, f"{self.head_name}.weight": head} | bias
        return {self.table_name + ROWS: table} | ({} if self.is_tied else {self.head_name + ROWS: head})


def _own_forward(layer: Any, inputs: Tensor) -> Tensor:
    return layer.own_class.forward(layer, inputs)


def _looked_up(table: Any, ids: Tensor) -> Tensor:
    if table.trained_ids is None:
        return _as_own(table, F.embedding(ids, table.trained_rows, table.padding_idx))
    is_trained, places = (ids[..., None] == table.trained_ids).max(-1)
    trained = _as_own(table, F.embedding(places, table.trained_rows))
    return torch.where(is_trained[..., None], trained, _own_forward(table, ids))


def _as_own(table: Any, rows: Tensor) -> Tensor:
    """In the frozen weights' type, which the whole stream then keeps, and scaled as Gemma scales them."""
    scale, dtype = getattr(table, "embed_scale", 1), table.weight.dtype
    return rows.to(dtype) * (scale.to(dtype) if isinstance(scale, Tensor) else scale)


def _logits(head: Any, hidden: Tensor) -> Tensor:
    if head.trained_ids is None:
        return F.linear(hidden, head.trained_rows, head.bias)
    trained = F.linear(hidden, head.trained_rows, None if head.bias is None else head.bias[head.trained_ids])
    return _own_forward(head, hidden).index_copy_(-1, head.trained_ids, trained)

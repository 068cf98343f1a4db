"""Cross-entropy over a vocabulary, a chunk of targets at a time. No more than one chunk's logits ever exist."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

LOGITS_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 27}
Head = Callable[[torch.Tensor], torch.Tensor]


def head_of(model: Any) -> Head:
    """From hidden states to logits, with the scaling and capping that some families add."""
    layer, config = model.get_output_embeddings(), model.config.get_text_config()
    scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
    scale *= getattr(config, "lm_head_multiplier", None) or 1
    cap = getattr(config, "final_logit_softcapping", None) or getattr(config, "logits_soft_cap", None)

    def head(hidden: torch.Tensor) -> torch.Tensor:
        logits = layer(hidden).float()
        logits = logits if scale == 1 else logits * scale
        return torch.tanh(logits / cap) * cap if cap else logits

    return head


def summed_loss(logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (F.cross_entropy(logits, targets, reduction="none") * weights).sum()


def chunked_loss(model: Any, hidden: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    rows = _rows_at_once(model, hidden)
    chunks = list(zip(targets.split(rows), weights.split(rows), strict=True))
    head, trained = head_of(model), [each for each in model.get_output_embeddings().parameters() if each.requires_grad]
    if torch.is_grad_enabled():
        return _Chunked.apply(head, chunks, hidden, *trained)
    parts = zip(hidden.split(rows), chunks, strict=True)
    return torch.stack([summed_loss(head(part), *chunk) for part, chunk in parts]).sum()


class _Chunked(torch.autograd.Function):
    """The loss, with each chunk's gradients taken at once, so that its logits are neither kept nor computed again."""

    @staticmethod
    def forward(context: Any, head: Head, chunks: list[Any], hidden: torch.Tensor, *trained: Any) -> torch.Tensor:
        total, of_hidden = hidden.new_zeros((), dtype=torch.float32), []
        of_trained = [torch.zeros_like(each, dtype=torch.float32) for each in trained]
        for part, (targets, weights) in zip(hidden.detach().split(len(chunks[0][0])), chunks, strict=True):
            with torch.enable_grad():
                logits = head(part := part.detach().requires_grad_())
            chances, at_targets = logits.log_softmax(1), (torch.arange(len(targets), device=targets.device), targets)
            total -= (chances[at_targets] * weights).sum()
            chances.exp_()[at_targets] -= 1  # now the gradient of the logits, made in place
            of_part, *others = torch.autograd.grad(logits, [part, *trained], chances.mul_(weights[:, None]))
            del logits, chances
            for held, gradient in zip(of_trained, others, strict=True):
                held += gradient
            of_hidden.append(of_part)
        context.save_for_backward(torch.cat(of_hidden), *of_trained)
        return total

    @staticmethod
    def backward(context: Any, *of_total: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *(each.mul_(of_total[0]) for each in context.saved_tensors)


def log_chances(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return -F.cross_entropy(logits, targets, reduction="none")


def chunked_log_chances(model: Any, hidden: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Each target's, for a loss that knows the targets' weights only once it has seen them all."""
    head, rows = head_of(model), _rows_at_once(model, hidden)
    is_head_trained = any(each.requires_grad for each in model.get_output_embeddings().parameters())

    def of_chunk(part: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        if not torch.is_grad_enabled():
            return log_chances(head(part), wanted)
        if is_head_trained:  # its gradient is a sum over the targets, which has to wait for their weights
            return checkpoint(lambda: log_chances(head(part), wanted), use_reentrant=False)
        return _ThroughFrozenHead.apply(head, wanted, part)

    return torch.cat([of_chunk(*chunk) for chunk in zip(hidden.split(rows), targets.split(rows), strict=True)])


def _rows_at_once(model: Any, hidden: torch.Tensor) -> int:
    return max(1, LOGITS_AT_ONCE[hidden.device.type] // model.config.get_text_config().vocab_size)


class _ThroughFrozenHead(torch.autograd.Function):
    """Log chances, with each one's gradient taken at once. Each is of one hidden state, and is weighted later."""

    @staticmethod
    def forward(context: Any, head: Head, targets: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        with torch.enable_grad():
            logits = head(hidden := hidden.detach().requires_grad_())
        chances, at_targets = logits.log_softmax(1), (torch.arange(len(targets), device=targets.device), targets)
        found = chances[at_targets]
        chances.exp_()[at_targets] -= 1  # now the gradient of the cross-entropy, made in place
        context.save_for_backward(*torch.autograd.grad(logits, hidden, chances))
        return found

    @staticmethod
    def backward(context: Any, *of_found: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (of_hidden,) = context.saved_tensors
        return None, None, (of_hidden * -of_found[0][:, None]).to(of_hidden.dtype)

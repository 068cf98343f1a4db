"""CPU stand-ins for torch's two CUDA attention kernels, in the form that takes cumulative lengths.

They follow attention.cu, attention_backward.cu, flash_api.cpp and the CUTLASS kernels' headers, and refuse what those
refuse. They are registered as the operators' CPU kernels, so torch's own schemas and derivatives apply.
"""

from contextlib import contextmanager
from itertools import pairwise

import torch


def _check(is_so, message):
    if not is_so:
        raise RuntimeError(message)


def _check_rows(query, key, value, starts, key_starts, longest, longest_key):
    _check(query.dtype == key.dtype == value.dtype, "query, key and value must have the same dtype")
    _check(starts.dtype == torch.int32 and torch.equal(starts, key_starts), "cu_seqlens must have dtype int32")
    _check(starts[0] == 0 and starts[-1] == len(query), "tokens outside cu_seqlens get undefined gradients")
    _check(starts.diff().max() <= longest == longest_key <= len(query), "Invalid max_seqlen")
    for rows in (query, key, value):
        _check(rows.ndim == 3 and rows.stride(2) == 1, "Input tensor must have contiguous last dimension")
        _check(not (rows.stride(0) % 8 or rows.stride(1) % 8), "query is not correctly aligned")


def _weights(query, key, starts, scale, earlier):
    """Heads × tokens × tokens. A token sees itself, and that many before it in its sample."""
    sees = torch.zeros(len(query), len(query), dtype=torch.bool)
    for start, end in pairwise(starts.tolist()):
        for token in range(start, end):
            sees[token, max(start, token - earlier) : token + 1] = True
    return (torch.einsum("qhw,khw->hqk", query, key) * scale).masked_fill(~sees, -torch.inf).softmax(-1)


def _for_each_head(query, key, value):
    heads = torch.arange(query.shape[1]) // (query.shape[1] // key.shape[1])
    return query.float(), key.float()[:, heads], value.float()[:, heads]


@torch.autocast("cpu", enabled=False)
def _forward(query, key, value, starts, scale, earlier, kept=1):
    q, k, v = _for_each_head(query, key, value)
    return torch.einsum("hqk,khw->qhw", _weights(q, k, starts, scale, earlier) * kept, v).to(query.dtype).contiguous()


@torch.autocast("cpu", enabled=False)
def _backward(of_output, query, key, value, starts, scale, earlier, kept=1):
    (q, k, v), of_output = _for_each_head(query, key, value), of_output.float()
    weights, of_weights = _weights(q, k, starts, scale, earlier), torch.einsum("qhw,khw->hqk", of_output, v) * kept
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
    gradients = (
        torch.einsum("hqk,khw->qhw", of_scores, k),
        torch.einsum("hqk,qhw->khw", of_scores, q).unflatten(1, (key.shape[1], -1)).sum(2),
        torch.einsum("hqk,qhw->khw", weights * kept, of_output).unflatten(1, (key.shape[1], -1)).sum(2),
    )
    return tuple(each.to(query.dtype).contiguous() for each in gradients)


def _kept(query, dropout, state):
    draws = torch.rand(query.shape[1], len(query), len(query), generator=torch.Generator().manual_seed(int(state[0])))
    return (draws >= dropout) / (1 - dropout)


def _flash_sight(query, key, value, causal, window_size_left, window_size_right):
    _check(query.itemsize == 2, "FlashAttention only support fp16 and bf16 data type")
    _check(query.shape[2] <= 256, "FlashAttention forward only supports head dimension at most 256")
    _check(query.shape[2] % 8 == 0, "head_size must be a multiple of 8")
    _check(key.shape == value.shape, "v must have shape (total_k, num_heads_k, head_size)")
    _check(query.shape[1] % key.shape[1] == 0, "Number of heads in key/value must divide number of heads in query")
    _check(causal or window_size_right == 0, "the stand-in knows only causal attention")
    return len(query) if window_size_left in (None, -1) else window_size_left


def flash_forward(query, key, value, starts, key_starts, max_q, max_k, dropout, causal, debug, *, scale, **window):
    _check_rows(query, key, value, starts, key_starts, max_q, max_k)
    earlier = _flash_sight(query, key, value, causal, **window)
    state = torch.randint(1 << 30, (2,)) if dropout else torch.zeros(2, dtype=torch.int64)
    output = _forward(query, key, value, starts, scale, earlier, _kept(query, dropout, state))
    return output, torch.zeros(query.shape[1], len(query)), state, torch.empty(()), torch.empty(0)


def flash_backward(of_output, query, key, value, output, sums, *rest, scale, **window):
    starts, key_starts, max_q, max_k, dropout, causal, state, _ = rest
    _check_rows(query, key, value, starts, key_starts, max_q, max_k)
    earlier = _flash_sight(query, key, value, causal, **window)
    return _backward(of_output, query, key, value, starts, scale, earlier, _kept(query, dropout, state))


def _efficient_sight(query, key, value, bias, dropout, mask, window):
    _check(query.ndim == 4 and len(query) == 1, "cu_seqlen only supports batch_size=1")
    _check(query.shape[2] == key.shape[2] == value.shape[2], "Expected query.size(2) == key.size(2) to be true")
    _check(bias is None and mask in (1, 2), "the stand-in knows only causal attention")
    _check(not dropout, "with cu_seqlens, the forward and the backward pass draw different masks")
    return window - 1 if window else query.shape[1]


def efficient_forward(query, key, value, bias, starts, key_starts, max_q, max_k, *rest, scale, window_size=None):
    dropout, mask, *keeps_sums = rest  # the dispatcher leaves out a default
    earlier = _efficient_sight(query, key, value, bias, dropout, mask, window_size)
    _check_rows(query[0], key[0], value[0], starts, key_starts, max_q, max_k)
    sums = torch.zeros(len(starts) - 1, query.shape[2], -(-max_q // 32) * 32 if any(keeps_sums) else 0)
    output = _forward(query[0], key[0], value[0], starts, scale, earlier)[None].clone()
    return output, sums, torch.tensor(0), torch.tensor(0), max_q, max_k


def efficient_backward(of_output, query, key, value, bias, output, *rest, scale, window_size=None):
    starts, key_starts, max_q, max_k, sums, dropout, _, _, mask, _ = rest
    earlier = _efficient_sight(query, key, value, bias, dropout, mask, window_size)
    _check_rows(query[0], key[0], value[0], starts, key_starts, max_q, max_k)
    _check(sums.shape[2] >= max_q, "CUDA error: an illegal memory access was encountered")
    gradients = _backward(of_output[0], query[0], key[0], value[0], starts, scale, earlier)
    return *(each[None].clone() for each in gradients), torch.empty(0)


@contextmanager
def attention_kernels(**changes):
    """Gives the CPU both kernels. `changes` replace one of the four functions, by its name here."""
    functions = {
        "_flash_attention_forward": changes.pop("flash_forward", flash_forward),
        "_flash_attention_backward": changes.pop("flash_backward", flash_backward),
        "_efficient_attention_forward": changes.pop("efficient_forward", efficient_forward),
        "_efficient_attention_backward": changes.pop("efficient_backward", efficient_backward),
    }
    assert not changes
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, function in functions.items():
            library.impl(name, function, "CPU")
        yield

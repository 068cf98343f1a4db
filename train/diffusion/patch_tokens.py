"""Between latents and the tokens of a denoiser that leaves the cutting of patches to its pipeline."""

import torch.nn.functional as F
from torch import Tensor

PATCH_SIZE = 2


def grid_of(latents: Tensor) -> tuple[int, int]:
    """The rows and columns of patches."""
    return latents.shape[-2] // PATCH_SIZE, latents.shape[-1] // PATCH_SIZE


def as_tokens(latents: Tensor) -> Tensor:
    """Batch × patches × their numbers, channel by channel."""
    return F.pixel_unshuffle(latents, PATCH_SIZE).flatten(2).transpose(1, 2).contiguous()


def as_latents(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    return F.pixel_shuffle(tokens.transpose(1, 2).unflatten(2, grid), PATCH_SIZE)

"""Masked loss: each squared error counts as much as the mask covers its place."""

from collections.abc import Sequence

import torch

from train.data.pictures.picture_samples import PictureSample
from train.models.caches import Tensors

MASK = "mask"


def latent_mask(sample: PictureSample, latents: torch.Tensor) -> Tensors:
    """What joins a sample's cached latents: its mask averaged over each latent's pixels, from 0 to 1, if it has one."""
    if sample.mask is None:
        return {}
    height, width = latents.shape[-2:]
    pixels = torch.from_numpy(sample.mask()).float()
    blocks = pixels.reshape(height, pixels.shape[0] // height, width, pixels.shape[1] // width)
    return {MASK: (blocks.mean(dim=(1, 3)) / 255).to(latents.device)}


def mean_errors(squared: torch.Tensor, posteriors: Sequence[Tensors]) -> torch.Tensor:
    """Each sample's mean of its squared errors, which are B × C × h × w, times its mask.

    The mean is over the whole picture, as in kohya's scripts. So a small mask gives a small loss, and nothing is ever
    divided by a mask's area.
    """
    if any(MASK in each for each in posteriors):
        whole = squared.new_ones(squared.shape[-2:], dtype=torch.float32)
        squared = squared * torch.stack([each.get(MASK, whole) for each in posteriors])[:, None]
    return squared.mean(dim=(1, 2, 3))

"""Draws a picture with the model in training, as its pipeline would."""

import io
from typing import Any

import torch
from PIL import Image

from train.diffusion.family import Family
from train.gpu.gpu_errors import is_out_of_memory
from train.models.caches import Tensors

TILE = 512  # pixels


def preview_png(family: Family, prompt: Tensors, empty_prompt: Tensors, seed: int, steps: int) -> bytes:
    latents = _denoised(family, prompt, empty_prompt, seed, steps)
    Image.fromarray(_decoded(family, latents)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@torch.no_grad()
def _denoised(family: Family, prompt: Tensors, empty_prompt: Tensors, seed: int, steps: int) -> torch.Tensor:
    side, guidance = family.recipe.data.resolution // family.vae.factor, max(1.0, family.recipe.preview.guidance)
    latents = torch.randn((1, family.vae.channels, side, side), generator=torch.Generator().manual_seed(seed))
    latents = latents.to(family.device.place)
    sampler = family.objective.sampler(steps, latents)
    for timestep in sampler.timesteps:
        empty, prompted = (family.predict(latents, timestep[None], [each]) for each in (empty_prompt, prompt))
        latents = sampler.step(empty + guidance * (prompted - empty), timestep, latents, return_dict=False)[0]
    return latents


def _decoded(family: Family, latents: torch.Tensor) -> Any:
    """The pixels. If they do not fit at once, the VAE decodes them in tiles."""
    try:
        return family.vae.picture(latents)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    family.vae.model.enable_tiling()
    # Its own tiles are as large as the pictures that it was trained on.
    family.vae.model.tile_sample_min_size, family.vae.model.tile_latent_min_size = TILE, TILE // family.vae.factor
    try:
        return family.vae.picture(latents)
    finally:
        family.vae.model.disable_tiling()  # it would change the latents that training sees

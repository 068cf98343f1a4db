"""Draws a picture with the model in training, as its pipeline would."""

import io
from functools import partial
from typing import Any

import torch
from PIL import Image

from train.data.pictures.framing import Framing
from train.diffusion.family import Family
from train.gpu.gpu_errors import is_out_of_memory
from train.models.caches import Tensors

TILE = 512  # pixels


def preview_png(family: Family, prompt: Tensors, negative_prompt: Tensors, seed: int, steps: int) -> bytes:
    latents = _denoised(family, prompt, negative_prompt, seed, steps)
    Image.fromarray(_decoded(family, latents)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@torch.no_grad()
def _denoised(family: Family, prompt: Tensors, negative_prompt: Tensors, seed: int, steps: int) -> torch.Tensor:
    size, generator = family.recipe.preview_size, torch.Generator().manual_seed(seed)
    width, height = (side // family.vae.factor for side in size)
    noise = torch.randn((1, family.vae.channels, height, width), generator=generator).to(family.device.place)
    prompt, negative_prompt = (family.framed(each, size, Framing(size)) for each in (prompt, negative_prompt))
    predict = partial(family.guided, prompt=prompt, negative_prompt=negative_prompt)
    return family.objective.denoised(noise, steps, predict, generator)


def _decoded(family: Family, latents: torch.Tensor) -> Any:
    """The pixels. If they do not fit at once, the VAE decodes them in tiles."""
    try:
        return family.vae.picture(latents)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    family.vae.use_tiles(TILE)
    try:
        return family.vae.picture(latents)
    finally:
        family.vae.model.disable_tiling()  # it would change the latents that training sees

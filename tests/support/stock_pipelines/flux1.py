from unittest import mock

import torch

from tests.support.stock_pipelines.stock_pipeline import StockPipeline


class Stock(StockPipeline):
    def draw(self, prompt, negative_prompt, guidance, **options):
        return super().draw(prompt, negative_prompt or None, guidance, true_cfg_scale=guidance, **options)

    def from_single_file(self, file, folder):
        """diffusers splits a single-stream block's joined weights at the real model's width, whatever the config."""
        split, width = torch.split, self.denoiser.inner_dim
        with mock.patch("torch.split", lambda each, sizes, dim: split(each, [n * width // 3072 for n in sizes], dim)):
            return super().from_single_file(file, folder)

    def latents(self, pixels, generator):
        vae = self.pipe.vae
        return (vae.encode(pixels).latent_dist.sample(generator) - vae.config.shift_factor) * vae.config.scaling_factor

    def velocity(self, latents, sigma, caption, guidance=1.0):
        with torch.no_grad():
            text, pooled, text_ids = self.pipe.encode_prompt(caption)
        height, width = latents.shape[-2:]
        ids = self.pipe._prepare_latent_image_ids(1, height // 2, width // 2, "cpu", torch.float32)
        guidance = torch.tensor([guidance]) if self.denoiser.config.guidance_embeds else None
        packed = self.pipe._pack_latents(latents, *latents.shape)
        packed = self.denoiser(packed, text, pooled, sigma, ids, text_ids, guidance).sample
        return self.pipe._unpack_latents(packed, 8 * height, 8 * width, 8)

import torch

from tests.support.stock_pipelines.stock_pipeline import StockPipeline


class Stock(StockPipeline):
    def draw(self, prompt, negative_prompt, guidance, **options):
        negative, _ = self.pipe.encode_prompt(negative_prompt)
        return self.pipe(prompt=prompt, negative_prompt_embeds=negative, guidance_scale=guidance, **options).images[0]

    def latents(self, pixels, generator):
        latents = self.pipe._encode_vae_image(pixels, None)
        torch.randn(latents.shape, generator=generator)
        return latents

    def velocity(self, latents, sigma, caption):
        with torch.no_grad():
            text, text_ids = self.pipe.encode_prompt(caption)
        ids = self.pipe._prepare_latent_ids(latents)
        packed = self.denoiser(self.pipe._pack_latents(latents), text, sigma, ids, text_ids).sample
        return self.pipe._unpack_latents_with_ids(packed, ids)

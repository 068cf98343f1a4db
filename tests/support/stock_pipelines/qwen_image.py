import torch

from tests.support.stock_pipelines.stock_pipeline import StockPipeline


class Stock(StockPipeline):
    def draw(self, prompt, negative_prompt, guidance, **options):
        return self.pipe(prompt=prompt, negative_prompt=negative_prompt, true_cfg_scale=guidance, **options).images[0]

    def latents(self, pixels, generator):
        vae = self.pipe.vae
        mean, std = (torch.tensor(each).view(-1, 1, 1) for each in (vae.config.latents_mean, vae.config.latents_std))
        return (vae.encode(pixels[:, :, None]).latent_dist.sample(generator)[:, :, 0] - mean) / std

    def velocity(self, latents, sigma, caption):
        with torch.no_grad():
            text, mask = self.pipe.encode_prompt(caption, max_sequence_length=512)
        height, width = latents.shape[-2:]
        packed = self.pipe._pack_latents(latents, *latents.shape)
        packed = self.denoiser(packed, text, mask, sigma, [[(1, height // 2, width // 2)]]).sample
        return self.pipe._unpack_latents(packed, 8 * height, 8 * width, 8)[:, :, 0]

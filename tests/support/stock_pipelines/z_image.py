import torch

from tests.support.stock_pipelines.stock_pipeline import StockPipeline


class Stock(StockPipeline):
    def latents(self, pixels, generator):
        vae = self.pipe.vae
        mode = vae.encode(pixels).latent_dist.mode()
        torch.randn(mode.shape, generator=generator)
        return (mode - vae.config.shift_factor) * vae.config.scaling_factor

    def shift(self, tokens):
        return 3.0

    def velocity(self, latents, sigma, caption):
        with torch.no_grad():
            texts, _ = self.pipe.encode_prompt(caption, do_classifier_free_guidance=False)
        (output,) = self.denoiser([latents[0, :, None]], 1 - sigma, texts).sample
        return -output.squeeze(1)[None]

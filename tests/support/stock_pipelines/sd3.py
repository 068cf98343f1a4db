from tests.support.stock_pipelines.stock_pipeline import StockPipeline


class Stock(StockPipeline):
    settings = ("sd3.t5_length=256",)

    def latents(self, pixels, generator):
        vae = self.pipe.vae
        return (vae.encode(pixels).latent_dist.sample(generator) - vae.config.shift_factor) * vae.config.scaling_factor

    def shift(self, tokens):
        return 3.0

    def velocity(self, latents, sigma, caption):
        sequence, _, pooled, _ = self.pipe.encode_prompt(caption, None, None, do_classifier_free_guidance=False)
        return self.denoiser(latents, sequence.detach(), pooled.detach(), 1000 * sigma).sample

import torch
from diffusers import DDPMScheduler

from tests.support.stock_pipelines.stock_pipeline import StockPipeline


class Stock(StockPipeline):
    part = "unet"

    def loss(self, sample):
        generator, vae = torch.Generator().manual_seed(sample.seed), self.pipe.vae
        timestep = torch.randint(1000, (), generator=generator)[None]
        with torch.no_grad():
            latents = vae.encode(self.pixels(sample)).latent_dist.sample(generator) * vae.config.scaling_factor
            text, no_text, pooled, no_pooled = self.pipe.encode_prompt(sample.caption)
        if sample.drops_caption or not sample.caption:
            text, pooled = no_text, no_pooled
        noise = torch.randn(latents.shape, generator=generator)
        (width, height), (left, top) = sample.framing
        sizes = self.pipe._get_add_time_ids(
            original_size=(height, width),
            crops_coords_top_left=(top, left),
            target_size=sample.pixels().shape[:2],
            dtype=torch.float32,
            text_encoder_projection_dim=pooled.shape[-1],
        )
        scheduler = DDPMScheduler.from_config(self.pipe.scheduler.config)
        noisy, added = scheduler.add_noise(latents, noise, timestep), {"text_embeds": pooled, "time_ids": sizes}
        predicted = self.denoiser(noisy, timestep, text, added_cond_kwargs=added).sample
        predicts_v = scheduler.config.prediction_type == "v_prediction"
        target = scheduler.get_velocity(latents, noise, timestep) if predicts_v else noise
        return torch.nn.functional.mse_loss(predicted, target)

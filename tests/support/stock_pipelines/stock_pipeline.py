"""What the tests of every family ask of its stock pipeline."""

import math

import torch
from diffusers import DiffusionPipeline
from PIL import Image


class StockPipeline:
    """A subclass gives `latents` and `velocity`, or else its own `loss`."""

    part = "transformer"
    settings = ()
    """Recipe settings under which the trainer does as the pipeline does by default."""

    def __init__(self, folder):
        self.pipe = DiffusionPipeline.from_pretrained(folder)
        self.pipe.set_progress_bar_config(disable=True)
        self.denoiser = getattr(self.pipe, self.part)

    def draw(self, prompt, negative_prompt, guidance, **options):
        return self.pipe(prompt=prompt, negative_prompt=negative_prompt, guidance_scale=guidance, **options).images[0]

    def from_single_file(self, file, folder):
        return type(self.denoiser).from_single_file(str(file), config=str(folder), subfolder=self.part)

    def pixels(self, sample):
        return self.pipe.image_processor.preprocess(Image.fromarray(sample.pixels()))

    def loss(self, sample):
        """With the sample's own time and noise, drawn in the trainer's order."""
        generator = torch.Generator().manual_seed(sample.seed)
        time = torch.randn((), generator=generator).sigmoid()
        with torch.no_grad():
            latents = self.latents(self.pixels(sample), generator)
        noise = torch.randn(latents.shape, generator=generator)
        shift = self.shift(sample.size[0] // 16 * sample.size[1] // 16)
        sigma = shift * time / (1 + (shift - 1) * time)
        caption = "" if sample.drops_caption else sample.caption
        velocity = self.velocity((1 - sigma) * latents + sigma * noise, sigma[None], caption)
        return torch.nn.functional.mse_loss(velocity, noise - latents)

    def latents(self, pixels, generator):
        """As the denoiser gets them. It draws the posterior's noise from the generator, even where that is unused."""
        raise NotImplementedError

    def shift(self, tokens):
        """What training shifts the times by: the scheduler's dynamic shift, unless a subclass has another."""
        from diffusers.pipelines.flux.pipeline_flux import calculate_shift

        config = self.pipe.scheduler.config
        lengths = (config.base_image_seq_len, config.max_image_seq_len)
        return math.exp(calculate_shift(tokens, *lengths, config.base_shift, config.max_shift))

    def velocity(self, latents, sigma, caption):
        raise NotImplementedError

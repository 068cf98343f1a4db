"""The image models' peer: the step of diffusers' DreamBooth examples, on latents and prompts that are ready."""

from pkgutil import resolve_name
from typing import Any

import torch
from diffusers import DDPMScheduler, FlowMatchEulerDiscreteScheduler, Flux2KleinPipeline
from diffusers.training_utils import cast_training_params, compute_density_for_timestep_sampling
from peft import LoraConfig

from benchmarks.steps.peer_side import PeerSide
from spotfit.specs.families.family_registry import family_of
from spotfit.specs.families.sd3_spec import CLIP_TOKENS
from spotfit.specs.model_lookup import find_model
from train.models.lora import targeted_layers


class DiffusersSide(PeerSide):
    """It never loads an encoder, so none counts towards its memory."""

    def load(self) -> Any:
        train, source = self.recipe.train, find_model(self.recipe)
        family = resolve_name(family_of(source).trainer)  # only for its stock class, and the layers to adapt
        options = {"subfolder": family.part, "torch_dtype": self.weights_dtype}
        model = family.denoiser_class.from_pretrained(self.recipe.model, **options)
        if train.activation_checkpointing:
            model.enable_gradient_checkpointing()
        if train.method == "lora":
            linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
            adapter = LoraConfig(
                r=train.lora.rank,
                lora_alpha=train.lora.alpha,
                lora_dropout=train.lora.dropout,
                init_lora_weights="gaussian",
                target_modules=list(targeted_layers(train.lora, linear, family.lora_targets)),
            )
            model.requires_grad_(False).add_adapter(adapter)
            # In bf16 the example leaves its adapter in 16 bits too, which is less work than Spotfit's fp32.
            if self.dtype == torch.float16:
                cast_training_params(model, torch.float32)
        if train.compile:
            for block in model.modules():
                if type(block).__name__.endswith("TransformerBlock"):
                    block.compile()
        self.example = EXAMPLES[str(source.family)](self, model.config)
        return model

    def made_up(self, *shape: int) -> torch.Tensor:
        """A micro-batch of one input, on the device."""
        return torch.randn(self.micro_batch, *shape, dtype=self.dtype, device=self.accelerator.device)

    def loss(self) -> torch.Tensor:
        predicted, target = self.example(self.model)
        return torch.nn.functional.mse_loss(predicted.float(), target.float())


class FlowExample:
    """Noises its latents, and gives the model's prediction and the target. A subclass calls the model."""

    latents: torch.Tensor

    def __init__(self, side: DiffusersSide) -> None:
        scheduler = FlowMatchEulerDiscreteScheduler.from_pretrained(side.recipe.model, subfolder="scheduler")
        place = side.accelerator.device
        self.timesteps, self.sigmas = scheduler.timesteps.to(place), scheduler.sigmas.to(place, side.dtype)

    def velocity(self, model: Any, noisy: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def __call__(self, model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        shares = compute_density_for_timestep_sampling(
            "logit_normal", len(self.latents), logit_mean=0.0, logit_std=1.0, device=self.latents.device
        )
        times = (shares * len(self.timesteps)).long()
        sigmas, noise = self.sigmas[times].view(-1, 1, 1, 1), torch.randn_like(self.latents)
        noisy = (1 - sigmas) * self.latents + sigmas * noise
        return self.velocity(model, noisy, self.timesteps[times]), noise - self.latents


class Sd3Example(FlowExample):
    def __init__(self, side: DiffusersSide, config: Any) -> None:
        super().__init__(side)
        self.latents = side.made_up(config.in_channels, *[side.recipe.data.resolution // 8] * 2)
        self.prompts = side.made_up(CLIP_TOKENS + side.recipe.sd3.t5_length, config.joint_attention_dim)
        self.pooled = side.made_up(config.pooled_projection_dim)

    def velocity(self, model: Any, noisy: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
        return model(noisy, self.prompts, self.pooled, timesteps, return_dict=False)[0]


class KleinExample(FlowExample):
    def __init__(self, side: DiffusersSide, config: Any) -> None:
        super().__init__(side)
        self.latents = side.made_up(config.in_channels, *[side.recipe.data.resolution // 16] * 2)
        self.prompts = side.made_up(512, config.joint_attention_dim)
        self.ids = Flux2KleinPipeline._prepare_latent_ids(self.latents).to(self.latents.device)
        self.text_ids = Flux2KleinPipeline._prepare_text_ids(self.prompts).to(self.latents.device)

    def velocity(self, model: Any, noisy: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
        packed = Flux2KleinPipeline._pack_latents(noisy)
        (output,) = model(packed, self.prompts, timesteps / 1000, self.ids, self.text_ids, return_dict=False)
        return output.transpose(1, 2).reshape(noisy.shape)


class SdxlExample:
    """Noises its latents, and gives the model's prediction and that noise."""

    def __init__(self, side: DiffusersSide, config: Any) -> None:
        self.scheduler = DDPMScheduler.from_pretrained(side.recipe.model, subfolder="scheduler")
        self.latents = side.made_up(config.in_channels, *[side.recipe.data.resolution // 8] * 2)
        self.prompts = side.made_up(CLIP_TOKENS, config.cross_attention_dim)
        pooled_width = config.projection_class_embeddings_input_dim - 6 * config.addition_time_embed_dim
        self.added = {"text_embeds": side.made_up(pooled_width), "time_ids": side.made_up(6)}

    def __call__(self, model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        noise = torch.randn_like(self.latents)
        times = torch.randint(self.scheduler.config.num_train_timesteps, (len(noise),), device=noise.device)
        noisy = self.scheduler.add_noise(self.latents, noise, times)
        return model(noisy, times, self.prompts, added_cond_kwargs=self.added, return_dict=False)[0], noise


EXAMPLES: dict[str, Any] = {"sd3": Sd3Example, "flux2": KleinExample, "sdxl": SdxlExample}

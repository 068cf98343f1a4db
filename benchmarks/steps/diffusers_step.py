"""SD3's peer: the step of diffusers' DreamBooth examples, on latents and prompts that are encoded already."""

from typing import Any

import torch
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, SD3Transformer2DModel
from diffusers.training_utils import cast_training_params, compute_density_for_timestep_sampling
from peft import LoraConfig

from benchmarks.steps.peer_side import PeerSide
from spotfit.specs.families.sd3_spec import CLIP_TOKENS
from train.diffusion.families.sd3.sd3_family import Sd3


class DiffusersSide(PeerSide):
    """It never loads an encoder, so none counts towards its memory."""

    def load(self) -> Any:
        train, folder = self.recipe.train, self.recipe.model
        model = SD3Transformer2DModel.from_pretrained(folder, subfolder="transformer", torch_dtype=self.weights_dtype)
        if train.activation_checkpointing:
            model.enable_gradient_checkpointing()
        if train.method == "lora":
            targets = Sd3.lora_targets if train.lora.targets == "auto" else train.lora.targets
            adapter = LoraConfig(
                r=train.lora.rank,
                lora_alpha=train.lora.alpha,
                lora_dropout=train.lora.dropout,
                init_lora_weights="gaussian",
                target_modules=list(targets),
            )
            model.requires_grad_(False).add_adapter(adapter)
            # In bf16 the example leaves its adapter in 16 bits too, which is less work than Spotfit's fp32.
            if self.dtype == torch.float16:
                cast_training_params(model, torch.float32)
        if train.compile:
            for block in model.transformer_blocks:
                block.compile()
        self._make_inputs(model.config)
        return model

    def _make_inputs(self, config: Any) -> None:
        recipe, place = self.recipe, self.accelerator.device

        def noise(*shape: int) -> torch.Tensor:
            return torch.randn(self.micro_batch, *shape, dtype=self.dtype, device=place)

        vae = AutoencoderKL.load_config(recipe.model, subfolder="vae")
        side = recipe.data.resolution // 2 ** (len(vae["block_out_channels"]) - 1)
        self.latents = noise(config.in_channels, side, side)
        self.prompts = noise(CLIP_TOKENS + recipe.sd3.t5_length, config.joint_attention_dim)
        self.pooled = noise(config.pooled_projection_dim)
        scheduler = FlowMatchEulerDiscreteScheduler.from_pretrained(recipe.model, subfolder="scheduler")
        self.timesteps, self.sigmas = scheduler.timesteps.to(place), scheduler.sigmas.to(place, self.dtype)

    def loss(self) -> torch.Tensor:
        shares = compute_density_for_timestep_sampling(
            "logit_normal", self.micro_batch, logit_mean=0.0, logit_std=1.0, device=self.latents.device
        )
        times = (shares * len(self.timesteps)).long()
        sigmas, noise = self.sigmas[times].view(-1, 1, 1, 1), torch.randn_like(self.latents)
        (velocity,) = self.model(
            hidden_states=(1 - sigmas) * self.latents + sigmas * noise,
            timestep=self.timesteps[times],
            encoder_hidden_states=self.prompts,
            pooled_projections=self.pooled,
            return_dict=False,
        )
        return torch.nn.functional.mse_loss(velocity.float(), (noise - self.latents).float())

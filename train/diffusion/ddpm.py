"""Denoising diffusion: at one of a thousand fixed noise levels, the model predicts the noise, or its velocity, v."""

import inspect
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers import DDPMScheduler, EulerDiscreteScheduler, SchedulerMixin

from spotfit.console import log
from spotfit.errors import SpotfitError
from train.diffusion.objective import Noised, Objective, Predict
from train.gpu.device import Device


class Ddpm(Objective):
    """Uniform timesteps, with the noise levels and the target that the pipeline's scheduler names."""

    def __init__(self, pipeline: Path, device: Device) -> None:
        self.device, self.config = device, DDPMScheduler.load_config(pipeline / "scheduler")
        name, target = self.config["_class_name"], self.config.get("prediction_type", "epsilon")
        has_levels = "beta_schedule" in self.config and self.config.get("timestep_type") != "continuous"
        if not has_levels or target not in ("epsilon", "v_prediction"):
            raise SpotfitError(
                f"model: its scheduler is {name} with {target}, which Spotfit does not train.\n"
                "Name a model that predicts epsilon or v at DDPM's noise levels."
            )
        self.predicts_v = target == "v_prediction"
        self.ends_in_pure_noise = bool(self.config.get("rescale_betas_zero_snr"))
        ending = ", with zero terminal SNR" if self.ends_in_pure_noise else ""
        log.info("The model is trained for %s%s.", target, ending)
        self.signal_shares = device.send(DDPMScheduler.from_config(self.config).alphas_cumprod)
        """Of the variance, by timestep."""
        self.scheduler_class: Any = getattr(diffusers, name, object)
        if not issubclass(self.scheduler_class, SchedulerMixin):  # diffusers' stand-in, where a library is missing
            log.info("%s is not installed, so previews are drawn with Euler steps.", name)
            self.scheduler_class = EulerDiscreteScheduler

    def draw_time(self, generator: torch.Generator) -> torch.Tensor:
        return torch.randint(len(self.signal_shares), (), generator=generator)

    def noised(self, latents: torch.Tensor, noise: torch.Tensor, times: torch.Tensor) -> Noised:
        share = self.signal_shares[times][:, None, None, None]
        of_signal, of_noise = share.sqrt(), (1 - share).sqrt()
        target = of_signal * noise - of_noise * latents if self.predicts_v else noise
        return Noised(of_signal * latents + of_noise * noise, times.float(), target)

    def denoised(self, noise: torch.Tensor, steps: int, predict: Predict, generator: torch.Generator) -> torch.Tensor:
        scheduler = self.scheduler_class.from_config(self.config)
        scheduler.set_timesteps(steps)  # they stay on the CPU, where schedulers look them up
        if hasattr(scheduler, "set_begin_index"):
            scheduler.set_begin_index(0)
        options = {"generator": generator} if "generator" in inspect.signature(scheduler.step).parameters else {}
        latents = noise * scheduler.init_noise_sigma
        for timestep in scheduler.timesteps:
            scaled = scheduler.scale_model_input(latents, timestep)
            predicted = predict(scaled, self.device.send(timestep[None].float()))
            latents = scheduler.step(predicted, timestep, latents, **options, return_dict=False)[0]
        return latents

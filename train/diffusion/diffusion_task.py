"""Trains any family of diffusion models on captioned pictures."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch

from spotfit.errors import SpotfitError
from spotfit.inputs.folder_contents import walk
from spotfit.recipe.schema import Data
from spotfit.runfolder.picture_labels import labelled_png
from spotfit.specs.families.exported_models import export_metadata
from spotfit.specs.families.family_registry import family_of
from spotfit.specs.fit_policy import Fit
from train.data.batch_loader import Batch
from train.data.pictures.framing import Framing
from train.data.pictures.picture_samples import PictureReader, PictureSample, caption_of
from train.diffusion.adapter import add_adapter, earlier_changes, export_adapter, merge_adapter
from train.diffusion.encoded_samples import EncodedSamples, chunks
from train.diffusion.exported_files import write_metadata
from train.diffusion.family import Family
from train.diffusion.lora_reading import Changes
from train.diffusion.masked_loss import mean_errors
from train.diffusion.objective import Objective
from train.diffusion.picture_previews import preview_png
from train.diffusion.pipeline_folder import assemble
from train.diffusion.quantized_base import quantize_base
from train.engine.model_shards import put_on_device
from train.engine.ranks import Ranks
from train.engine.task import Loss, Task
from train.gpu.device import Device
from train.models.caches import Tensors
from train.models.kernels import speed_up
from train.models.recomputing import recompute_in_diffusers
from train.session import Session


class Draw(NamedTuple):
    """A sample's randomness. It comes from the sample's own seed, on the CPU, so it is the same on any hardware."""

    posterior_noise: torch.Tensor
    noise: torch.Tensor
    time: torch.Tensor


def draw(objective: Objective, seed: int, shape: Sequence[int]) -> Draw:
    generator = torch.Generator().manual_seed(seed)
    time = objective.draw_time(generator)
    return Draw(torch.randn(shape, generator=generator), torch.randn(shape, generator=generator), time)


class DiffusionTask(Task):
    """Trains a family's denoiser, or a LoRA on it, on the family's objective."""

    previews_untrained = True

    def __init__(self, session: Session, device: Device, ranks: Ranks) -> None:
        self.recipe, self.device, spec = session.recipe, device, family_of(session.model)
        self.nominal_count, self.part = float(self.recipe.train.batch_size), spec.denoiser
        self.pipeline = session.work / "pipeline"
        assemble(session.model, spec.parts_used(self.recipe), self.pipeline, session.scratch)
        self.family: Family = resolve_name(spec.trainer)(self.pipeline, self.recipe, device)
        self.model, self.vae, self.text = self.family.denoiser, self.family.vae, self.family.text
        self._choose_trained(earlier_changes(session, self.model))
        self.source = session.model
        if kind := self.recipe.train.lora.quantize:
            quantize_base(self.model, self.family.blocks(), kind, device)
        speed_up(self.model, device)
        self.encoded = EncodedSamples(self.vae, self.text, session, device)
        self.preview_prompts = self.recipe.preview.prompts or session.frozen.preview_prompts
        fixed = list(dict.fromkeys(["", self.recipe.preview.negative_prompt, *self.preview_prompts]))
        self._check_preview_size()
        self.fixed_prompts = dict(zip(fixed, self.text.encode(fixed), strict=True))
        self.blocks = self.family.blocks()
        # Some denoisers and blocks return views, which is safe here: nothing changes their outputs in place.
        warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view tensor")
        self.sharding = put_on_device(self.model.train(), self.blocks, session, device)

    def _choose_trained(self, earlier: Changes) -> None:
        """Adds the adapter, if there is to be one. `earlier` is the LoRA that the run starts from."""
        train = self.recipe.train
        torch.manual_seed(train.seed)
        if train.method == "lora":
            add_adapter(self.model.requires_grad_(False), train.lora, self.family.lora_targets, earlier)
        else:
            merge_adapter(self.model, earlier)

    def sample_reader(self, data: Data) -> PictureReader:
        def pinned(pixels: Any) -> torch.Tensor:
            with torch.cuda.device(self.device.place):  # a new thread starts on GPU 0, and would take memory there
                return torch.from_numpy(pixels).pin_memory()

        hold = pinned if self.device.is_gpu else torch.from_numpy
        return PictureReader(data, skips_pixels=self.encoded.latent_cache.__contains__, hold=hold)

    def look_ahead(self, batch: Batch) -> None:
        self.encoded.look_ahead(batch.samples, (caption_of(pick, self.recipe.data) for pick in batch.coming))

    def end_epoch(self) -> None:
        self.encoded.park_unneeded()

    def micro_batches(self, samples: Sequence[PictureSample], fit: Fit) -> list[list[PictureSample]]:
        shapes = groupby(samples, lambda sample: sample.size)
        return [part for _, same in shapes for part in chunks(list(same), fit.micro_batch)]

    def idle_loss(self) -> torch.Tensor:
        side, place = self.family.patch_size(), self.device.place
        latents = torch.zeros(1, self.vae.channels, side, side, device=place)
        size = (side * self.vae.factor, side * self.vae.factor)
        prompt = self.family.framed(self.fixed_prompts[""], size, Framing(size))
        return self.family.predict(latents, torch.zeros(1, device=place), [prompt]).mean() * 0

    def losses(self, samples: Sequence[PictureSample], fit: Fit) -> Iterator[Loss]:
        recompute_in_diffusers(self.model, self.blocks, fit)
        prompts = self.encoded.prompts(samples, fit) | {"": self.fixed_prompts[""]}
        posteriors = self.encoded.posteriors(samples, fit)
        for group in self.micro_batches(samples, fit):
            self._check_size(group[0].size)
            captions = [prompts["" if sample.drops_caption else sample.caption] for sample in group]
            yield Loss(self.loss(group, [posteriors[sample.picture_id] for sample in group], captions), len(group))

    def loss(
        self, samples: Sequence[PictureSample], posteriors: Sequence[Tensors], prompts: Sequence[Tensors]
    ) -> torch.Tensor:
        """The weighted sum of one micro-batch's mean squared errors."""
        mean, std = (torch.stack([each[name] for each in posteriors]) for name in ("mean", "std"))
        draws = [draw(self.family.objective, sample.seed, mean.shape[1:]) for sample in samples]
        posterior_noise, noise, times = (self.device.send(torch.stack(part)) for part in zip(*draws, strict=True))
        weights = self.device.send(torch.tensor([sample.weight for sample in samples]))
        noised = self.family.objective.noised(self.vae.latents(mean, std, posterior_noise), noise, times)
        framed = [
            self.family.framed(prompt, each.size, each.framing) for prompt, each in zip(prompts, samples, strict=True)
        ]
        predicted = self.family.predict(noised.latents, noised.timesteps, framed)
        return mean_errors((predicted - noised.target).square(), posteriors) @ weights

    def _check_size(self, size: tuple[int, int]) -> None:
        if (limit := self.family.longest_side()) and max(size) > limit:
            raise SpotfitError(
                f"data.resolution gives a bucket of {size[0]}×{size[1]}, but this model takes sides up to {limit}.\n"
                "Lower it, or set data.buckets to false."
            )

    def _check_preview_size(self) -> None:
        size, limit = self.recipe.preview.size, self.family.longest_side()
        if size and limit and max(size) > limit:
            raise SpotfitError(
                f"preview.size is {size[0]}×{size[1]}, but this model takes sides up to {limit}.\nLower it."
            )

    def previews(self, trial: bool = False) -> dict[str, bytes]:
        if not self.recipe.preview.steps:
            return {}
        prompts, steps = (self.preview_prompts[:1], 1) if trial else (self.preview_prompts, self.recipe.preview.steps)
        files, was_parked, encoded = {}, self.vae.is_parked, self.fixed_prompts
        negative = encoded[self.recipe.preview.negative_prompt]
        for number, prompt in enumerate(prompts):
            seed = self.recipe.train.seed + number
            png = preview_png(self.family, encoded[prompt], negative, seed, steps)
            files[f"{number}.png"] = labelled_png(png, prompt)
        if was_parked:
            self.vae.park()
        return files

    def export(self, weights: Tensors, folder: Path) -> None:
        if self.recipe.train.method == "lora":
            export_adapter(weights, self.part, self.recipe, folder, self.family.comfyui_adapter)
        else:
            self.family.export(weights, folder)

    def label_export(self, folder: Path, step: int) -> None:
        for file in folder.rglob("*.safetensors"):
            write_metadata(file, export_metadata(self.recipe, self.source, step))

    def frozen_files(self) -> dict[str, Path]:
        names = walk(str(self.pipeline)) if self.recipe.train.method == "full" else ()
        return {name: self.pipeline / name for name in names if not name.startswith(f"{self.part}/")}

"""Flow matching on Stable Diffusion 3."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
import xxhash
from diffusers import FlowMatchEulerDiscreteScheduler, SD3Transformer2DModel
from PIL import Image

from spotfit.console import log
from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.folders import walk
from spotfit.inputs.pipeline_files import wanted_parts
from train.data.dataset import Dataset
from train.data.loader import Loader, Sample
from train.gpu.device import Device, is_out_of_memory
from train.gpu.fitting import Fit
from train.session import Session
from train.sharding import put_on_device
from train.tasks.caches import OutputCache, Place, Tensors, choose_place, room_for_caches
from train.tasks.kernels import speed_up
from train.tasks.sd3.adapter import add_adapter, merge_adapter
from train.tasks.sd3.blocks import use_lean_blocks
from train.tasks.sd3.encoders import TextEncoders, Vae
from train.tasks.sd3.export import export_adapter, export_transformer
from train.tasks.sd3.files import assemble, earlier_adapter
from train.tasks.task import Task

T = TypeVar("T")
CPU_PIXELS = 1 << 16  # for the VAE at once: more would take more memory, and be no faster


class Draw(NamedTuple):
    """A sample's randomness. It comes from the sample's own seed, on the CPU, so it is the same on any hardware."""

    posterior_noise: torch.Tensor
    noise: torch.Tensor
    time: torch.Tensor


def draw(seed: int, shape: Sequence[int]) -> Draw:
    generator = torch.Generator().manual_seed(seed)
    time = torch.randn((), generator=generator).sigmoid()  # logit-normal
    return Draw(torch.randn(shape, generator=generator), torch.randn(shape, generator=generator), time)


class Sd3Task(Task):
    def __init__(self, session: Session, device: Device) -> None:
        self.recipe, self.device = session.recipe, device
        self.nominal_count = float(self.recipe.train.batch_size)
        self.pipeline = session.work / "pipeline"
        assemble(session.model, wanted_parts(self.recipe.sd3.t5), self.pipeline, session.scratch)
        self.model = self._load_transformer(earlier_adapter(session.model, session.scratch))
        use_lean_blocks(self.model)
        speed_up(self.model, device, self.recipe.train.compile)
        self.scheduler = FlowMatchEulerDiscreteScheduler.from_pretrained(self.pipeline / "scheduler")
        self.vae = Vae(self.pipeline, device)
        self.text = TextEncoders(
            self.pipeline, device, self.model.config.joint_attention_dim, self.recipe.sd3.t5_length
        )
        self.latent_cache, self.prompt_cache = self._caches(session)
        # These are encoded once, before the transformer takes its memory, so previews never need the encoders.
        self.preview_prompts = self.recipe.preview.prompts or session.frozen.preview_prompts
        self.fixed_prompts = {
            prompt: {name: part.cpu() for name, part in self.text.encode([prompt])[0].items()}
            for prompt in ("", *self.preview_prompts)
        }
        self.text.park()
        self.sharding = put_on_device(self.model.train(), self.model.transformer_blocks, session, device)
        self.buffers = {
            name: each.cpu() for name, each in self.model.state_dict().items() if name == "pos_embed.pos_embed"
        }
        for block in self.model.transformer_blocks if self.recipe.train.compile else ():
            block.compile()

    def _load_transformer(self, adapter: Path | None) -> Any:
        train = self.recipe.train
        dtype = torch.float32 if train.method == "full" else self.device.dtype
        model = SD3Transformer2DModel.from_pretrained(
            self.pipeline / "transformer", torch_dtype=dtype, use_safetensors=True
        )
        torch.manual_seed(train.seed)
        if train.method == "lora":
            add_adapter(model.requires_grad_(False), train.lora, adapter)
            return model
        if adapter:
            merge_adapter(model, adapter)
        return model

    def _caches(self, session: Session) -> list[OutputCache]:
        data, frozen, dtype = self.recipe.data, session.frozen, self.device.dtype
        samples = frozen.steps_per_epoch * self.recipe.train.batch_size
        passes = frozen.schedule_steps / frozen.steps_per_epoch * frozen.repeats
        sizes = {
            "Latents": 2 * self.vae.channels * (data.resolution // self.vae.factor) ** 2,
            "Prompts": (self.text.clip_length + self.text.has_t5 * self.text.t5_length) * self.text.width,
        }
        off = {"Latents": data.crop == "random" and "crops are random", "Prompts": data.tags.vary and "tags vary"}
        identity = (
            session.model,
            self.text.has_t5,
            self.text.t5_length,
            dtype,
            session.gpus[:1],
            self.device.deterministic,
        )
        folder = session.work / "encoded" / xxhash.xxh3_64_hexdigest(repr(identity).encode())
        room, caches, said = room_for_caches(self.device, folder, session.processes), [], []
        for name, elements in sizes.items():
            size = int(samples / frozen.repeats) * elements * dtype.itemsize
            place: Place = "none"
            if not (why := off[name]):
                place, why = choose_place(data.cache, size, passes, room, session.processes)
            capacity = room.get(place, 0) * (1 if data.cache == "auto" else 2)
            caches.append(
                OutputCache(
                    place, capacity // (session.processes if place == "disk" else 1), folder / name, self.device
                )
            )
            said.append(f"{name} are {'not cached' if place == 'none' else f'cached ({place})'}: {why}.")
        log.info("%s", " ".join(said))
        return caches

    def loader(self, dataset: Dataset, rank: int, processes: int) -> Loader:
        def pinned(pixels: Any) -> torch.Tensor:
            with torch.cuda.device(self.device.place):  # a new thread starts on GPU 0, and would take memory there
                return torch.from_numpy(pixels).pin_memory()

        hold = pinned if self.device.is_gpu else torch.from_numpy
        return Loader(dataset, rank, processes, skips_pixels=self.latent_cache.__contains__, hold=hold)

    def end_epoch(self) -> None:
        for encoder, cache in ((self.vae, self.latent_cache), (self.text, self.prompt_cache)):
            if cache.takes_all:
                encoder.park()

    def micro_batches(self, samples: Sequence[Sample], fit: Fit) -> list[list[Sample]]:
        shapes = groupby(samples, lambda sample: sample.size)
        return [part for _, same in shapes for part in _chunks(list(same), fit.micro_batch)]

    def idle_loss(self) -> torch.Tensor:
        side, place = self.model.config.patch_size, self.device.place
        latents = torch.zeros(1, self.vae.channels, side, side, device=place)
        return self._predict(latents, torch.zeros(1, device=place), [self.fixed_prompts[""]]).mean() * 0

    def losses(self, samples: Sequence[Sample], fit: Fit) -> Iterator[tuple[torch.Tensor, float]]:
        if fit.checkpointing and not self.model.is_gradient_checkpointing:
            self.model.enable_gradient_checkpointing()
        groups = self.micro_batches(samples, fit)
        prompts = self._prompts(samples, fit)
        posteriors = self._posteriors(groups, fit)
        for group in groups:
            self._check_size(group[0].size)
            captions = [prompts["" if sample.drops_caption else sample.caption] for sample in group]
            yield self.loss(group, [posteriors[sample.picture_id] for sample in group], captions), len(group)

    def loss(
        self, samples: Sequence[Sample], posteriors: Sequence[Tensors], prompts: Sequence[Tensors]
    ) -> torch.Tensor:
        mean, std = (torch.stack([each[name] for each in posteriors]) for name in ("mean", "std"))
        draws = [draw(sample.seed, mean.shape[1:]) for sample in samples]
        posterior_noise, noise, time = (torch.stack(part).to(self.device.place) for part in zip(*draws, strict=True))
        latents = self.vae.latents(mean, std, posterior_noise)
        shift = self.scheduler.config.shift
        sigma = shift * time / (1 + (shift - 1) * time)
        noisy = torch.lerp(latents, noise, sigma[:, None, None, None])
        velocity = self._predict(noisy, sigma * self.scheduler.config.num_train_timesteps, prompts)
        errors = (velocity - (noise - latents)).square().mean(dim=(1, 2, 3))
        return errors @ torch.tensor([sample.weight for sample in samples], device=errors.device)

    def _predict(self, latents: torch.Tensor, timesteps: torch.Tensor, prompts: Sequence[Tensors]) -> torch.Tensor:
        sequence, pooled = self.text.conditioning(prompts)
        with self.device.autocast():
            return self.model(latents, sequence, pooled, timesteps, return_dict=False)[0].float()

    def _prompts(self, samples: Sequence[Sample], fit: Fit) -> dict[str, Tensors]:
        # A dropped caption is still encoded while the cache fills, or a later epoch would call the encoders back.
        wanted = [sample.caption for sample in samples if not sample.drops_caption or self.prompt_cache.takes_all]
        captions = {caption: caption for caption in wanted}
        found = self._through_cache(self.prompt_cache, captions, self.text.encode, fit.micro_batch)
        if fit.parks_frozen:
            self.prompt_cache.leave_gpu()
            self.text.park()
        return found | {"": self.fixed_prompts[""]}

    def _posteriors(self, groups: list[list[Sample]], fit: Fit) -> dict[str, Tensors]:
        def encode(samples: Sequence[Sample]) -> list[Tensors]:
            try:
                return self.vae.posteriors([sample.pixels() for sample in samples])
            except BadSample as reason:
                raise SpotfitError(f"{samples[0].id.shard} no longer decodes ({reason}).\nCheck the disk.") from None

        found: dict[str, Tensors] = {}
        for group in groups:
            (width, height), pictures = group[0].size, {sample.picture_id: sample for sample in group}
            at_once = fit.micro_batch if self.device.is_gpu else max(1, CPU_PIXELS // (width * height))
            found |= self._through_cache(self.latent_cache, pictures, encode, at_once)
        if fit.parks_frozen:
            self.latent_cache.leave_gpu()
            self.vae.park()
        return found

    def _through_cache(
        self, cache: OutputCache, inputs: dict[str, T], encode: Callable[[Sequence[T]], list[Tensors]], at_once: int
    ) -> dict[str, Tensors]:
        found = {key: tensors for key in inputs if (tensors := cache.get(key))}
        # Kernels round differently at each batch size, and a resumed run's cache misses are not the first run's.
        for keys in _chunks([key for key in inputs if key not in found], 1 if self.device.deterministic else at_once):
            for key, tensors in zip(keys, encode([inputs[key] for key in keys]), strict=True):
                cache.put(key, tensors)
                found[key] = tensors
        return found

    def _check_size(self, size: tuple[int, int]) -> None:
        config = self.model.config
        if max(size) > (limit := config.pos_embed_max_size * config.patch_size * self.vae.factor):
            raise SpotfitError(
                f"data.resolution gives a bucket of {size[0]}×{size[1]}, but this model takes sides up to {limit}.\n"
                "Lower it, or set data.buckets to false."
            )

    def previews(self, trial: bool = False) -> dict[str, bytes]:
        steps, files, was_parked = self.recipe.preview.steps, {}, self.vae.is_parked
        for number, prompt in enumerate(self.preview_prompts[: 1 if trial else None] if steps else ()):
            latents = self._denoised(prompt, self.recipe.train.seed + number, 1 if trial else steps)
            Image.fromarray(self._decoded(latents)).save(file := io.BytesIO(), "PNG")
            files[f"{number}.png"] = file.getvalue()
        if was_parked:
            self.vae.park()
        return files

    @torch.no_grad()
    def _denoised(self, prompt: str, seed: int, steps: int) -> torch.Tensor:
        side = self.recipe.data.resolution // self.vae.factor
        latents = torch.randn((1, self.vae.channels, side, side), generator=torch.Generator().manual_seed(seed))
        latents, scheduler = latents.to(self.device.place), type(self.scheduler).from_config(self.scheduler.config)
        scheduler.set_timesteps(steps, device=self.device.place)
        for timestep in scheduler.timesteps:
            empty, prompted = (
                self._predict(latents, timestep[None], [self.fixed_prompts[text]]) for text in ("", prompt)
            )
            guidance = max(1.0, self.recipe.preview.guidance)
            latents = scheduler.step(empty + guidance * (prompted - empty), timestep, latents, return_dict=False)[0]
        return latents

    def _decoded(self, latents: torch.Tensor) -> Any:
        try:
            return self.vae.picture(latents)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        self.text.park()
        self.vae.model.enable_tiling()
        try:
            return self.vae.picture(latents)
        finally:
            self.vae.model.disable_tiling()  # it would change the latents that training sees

    def export(self, weights: dict[str, torch.Tensor], folder: Path) -> None:
        if self.recipe.train.method == "lora":
            export_adapter(weights, self.recipe, folder)
        else:
            keeps_fp32 = self.device.dtype == torch.float32
            export_transformer(weights | self.buffers, self.recipe, self.pipeline, keeps_fp32, folder)

    def frozen_files(self) -> dict[str, Path]:
        names = walk(str(self.pipeline)) if self.recipe.train.method == "full" else ()
        return {name: self.pipeline / name for name in names if not name.startswith("transformer/")}


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]

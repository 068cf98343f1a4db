"""Samples as the frozen encoders give them to the denoiser, from a cache wherever one can be kept."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import xxhash

from spotfit.console import log
from spotfit.errors import BadSample, SpotfitError
from spotfit.specs.fit_policy import Fit
from train.data.pictures.picture_samples import PictureSample
from train.diffusion.frozen_encoders import PromptEncoder, Vae
from train.gpu.device import Device
from train.models.caches import OutputCache, Place, Tensors, choose_place, room_for_caches
from train.session import Session

T = TypeVar("T")
CPU_PIXELS = 1 << 16  # for the VAE at once: more would take more memory, and be no faster


class EncodedSamples:
    """Gives samples' latents and encoded captions, from a cache where there is one, else from the encoders."""

    def __init__(self, vae: Vae, text: PromptEncoder, session: Session, device: Device) -> None:
        self.vae, self.text, self.device = vae, text, device
        self.latent_cache, self.prompt_cache = self._caches(session)

    def _caches(self, session: Session) -> list[OutputCache]:
        data, frozen, device = session.recipe.data, session.frozen, self.device
        samples = int(frozen.steps_per_epoch * session.recipe.train.batch_size / frozen.repeats)
        passes = frozen.schedule_steps / frozen.steps_per_epoch * frozen.repeats
        elements = {
            "Latents": 2 * self.vae.channels * (data.resolution // self.vae.factor) ** 2,  # a mean and a deviation
            "Prompts": self.text.elements,
        }
        why_off = {
            "Latents": "crops are random" if data.crop == "random" else None,
            "Prompts": "tags vary" if data.tags.vary else None,
        }
        identity = (session.model, *self.text.settings, device.dtype, session.gpus[:1], device.deterministic)
        folder = session.work / "encoded" / xxhash.xxh3_64_hexdigest(repr(identity).encode())
        room, caches, said = room_for_caches(device, folder, session.processes), [], []
        for name in elements:
            place: Place = "none"
            if not (why := why_off[name]):
                size = samples * elements[name] * device.dtype.itemsize
                place, why = choose_place(data.cache, size, passes, room, session.processes)
            capacity = room.get(place, 0) * (1 if data.cache == "auto" else 2)
            if place == "disk":  # the processes share it
                capacity //= session.processes
            caches.append(OutputCache(place, capacity, folder / name, device))
            said.append(f"{name} are {'not cached' if place == 'none' else f'cached ({place})'}: {why}.")
        log.info("%s", " ".join(said))
        return caches

    def prompts(self, samples: Sequence[PictureSample], fit: Fit) -> dict[str, Tensors]:
        """The encoded captions, by caption."""
        # A dropped caption is still encoded while the cache fills, or a later epoch would call the encoders back.
        wanted = [sample.caption for sample in samples if not sample.drops_caption or self.prompt_cache.takes_all]
        captions = {caption: caption for caption in wanted}
        found = self._through_cache(self.prompt_cache, captions, self.text.encode, fit.micro_batch)
        if fit.parks_frozen:
            self.prompt_cache.leave_gpu()
            self.text.park()
        return found

    def posteriors(self, micro_batches: list[list[PictureSample]], fit: Fit) -> dict[str, Tensors]:
        """The encoded pictures, by `picture_id`."""

        def encode(samples: Sequence[PictureSample]) -> list[Tensors]:
            try:
                return self.vae.posteriors([sample.pixels() for sample in samples])
            except BadSample as reason:
                raise SpotfitError(f"{samples[0].id.shard} no longer decodes ({reason}).\nCheck the disk.") from None

        found: dict[str, Tensors] = {}
        for group in micro_batches:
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
        for keys in chunks([key for key in inputs if key not in found], 1 if self.device.deterministic else at_once):
            for key, tensors in zip(keys, encode([inputs[key] for key in keys]), strict=True):
                cache.put(key, tensors)
                found[key] = tensors
        return found

    def park_unneeded(self) -> None:
        """After a whole epoch: parks each encoder whose outputs are all cached."""
        for encoder, cache in ((self.vae, self.latent_cache), (self.text, self.prompt_cache)):
            if cache.takes_all:
                encoder.park()


def chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]

"""Samples as the frozen encoders give them to the denoiser, from a cache wherever one can be kept."""

from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from statistics import fmean
from typing import TypeVar

import xxhash

from spotfit.console import log
from spotfit.errors import BadSample, SpotfitError
from spotfit.specs.fit_policy import Fit
from train.data.pictures.picture_samples import PictureSample
from train.diffusion.frozen_encoders import PromptEncoder, Vae
from train.diffusion.masked_loss import latent_mask
from train.gpu.device import Device
from train.gpu.gpu_errors import is_out_of_memory
from train.models.caches import OutputCache, Place, Tensors, choose_place, room_for_caches
from train.session import Session

T = TypeVar("T")
# For the VAE at once, whatever the micro-batch: more would take more memory, and be no faster.
PIXELS_AT_ONCE = {"cpu": 1 << 16, "cuda": 1 << 20}
# A pass sends all the text encoders' weights to the device, 11 GB for SD3, so it serves this many captions.
CAPTIONS_AT_ONCE = 256
ELEMENTS_AT_ONCE = 360e6  # or fewer captions, where they would take more RAM than SD3's do
FURTHEST_AHEAD = 8 * CAPTIONS_AT_ONCE  # samples


class EncodedSamples:
    """Gives samples' latents and encoded captions, from a cache where there is one, else from the encoders."""

    def __init__(self, vae: Vae, text: PromptEncoder, session: Session, device: Device) -> None:
        self.vae, self.text, self.device = vae, text, device
        self.flips = session.recipe.data.flip
        self.latent_cache, self.prompt_cache = self._caches(session)
        self.captions_at_once = min(CAPTIONS_AT_ONCE, int(ELEMENTS_AT_ONCE / text.elements))
        self.ahead: dict[str, Tensors] = {}
        """The coming steps' captions that the cache does not hold, in RAM."""

    def _caches(self, session: Session) -> list[OutputCache]:
        data, frozen, device = session.recipe.data, session.frozen, self.device
        samples = int(frozen.steps_per_epoch * session.recipe.train.batch_size / frozen.repeats)
        passes = frozen.schedule_steps / frozen.steps_per_epoch * frozen.repeats
        area = fmean((resolution // self.vae.factor) ** 2 for resolution in data.resolutions)
        planes = 2 * self.vae.channels + (2 if data.masks else 0)  # a mean, a deviation, and a mask in 32 bits
        elements = {"Latents": planes * area, "Prompts": self.text.elements}
        latents_each = frozen.sizes * (2 if data.flip else 1)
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
                entries = frozen.alternatives if name == "Prompts" else latents_each  # for each sample
                size = round(samples * entries * elements[name] * device.dtype.itemsize)
                place, why = choose_place(data.cache, size, passes / entries, room, session.processes)
            capacity = room.get(place, 0) * (1 if data.cache == "auto" else 2)
            if place == "disk":  # the processes share it
                capacity //= session.processes
            caches.append(OutputCache(place, capacity, folder / name, device))
            said.append(f"{name} are {'not cached' if place == 'none' else f'cached ({place})'}: {why}.")
        log.info("%s", " ".join(said))
        return caches

    def look_ahead(self, samples: Sequence[PictureSample], coming: Iterable[str]) -> None:
        """If one of the samples' captions has to be encoded, encodes it together with those of the `coming` samples."""
        wanted = dict.fromkeys(sample.caption for sample in samples if sample.caption not in self.prompt_cache)
        if wanted.keys() <= self.ahead.keys():
            return
        for caption in islice(coming, FURTHEST_AHEAD):
            if len(wanted) >= self.captions_at_once:
                break
            if caption not in self.prompt_cache:
                wanted[caption] = None
        self.ahead = {caption: self.ahead[caption] for caption in wanted if caption in self.ahead}
        encoded = self._encoded([caption for caption in wanted if caption not in self.ahead])
        self.ahead |= {caption: tensors for caption, tensors in encoded.items() if caption not in self.prompt_cache}

    def _encoded(self, captions: list[str]) -> dict[str, Tensors]:
        """Encodes and caches them, in passes as large as memory allows."""
        found: dict[str, Tensors] = {}
        while some := captions[len(found) :][: self.captions_at_once]:
            try:
                found |= dict(zip(some, self.text.encode(some), strict=True))
            except RuntimeError as error:
                if len(some) == 1 or not is_out_of_memory(error):
                    raise
                self.captions_at_once = len(some) // 2
        for caption, tensors in found.items():
            self.prompt_cache.put(caption, tensors)
        return found

    def prompts(self, samples: Sequence[PictureSample], fit: Fit) -> dict[str, Tensors]:
        """The encoded captions, by caption."""
        if fit.parks_frozen:
            self.prompt_cache.leave_gpu()
        captions = dict.fromkeys(sample.caption for sample in samples if not sample.drops_caption)
        found = {each: tensors for each in captions if (tensors := self.ahead.get(each) or self.prompt_cache.get(each))}
        return found | self._encoded([each for each in captions if each not in found])

    def posteriors(self, samples: Sequence[PictureSample], fit: Fit) -> dict[str, Tensors]:
        """The encoded pictures, by `picture_id`."""
        pictures = {sample.picture_id: sample for sample in samples}
        found = {key: tensors for key in pictures if (tensors := self.latent_cache.get(key))}
        missing = [sample for key, sample in pictures.items() if key not in found]
        for (width, height), same in groupby(missing, lambda sample: sample.size):
            # Kernels round differently at each batch size, and a resumed run's cache misses are not the first run's.
            pixels = 0 if self.device.deterministic else PIXELS_AT_ONCE[self.device.place.type]
            for some in chunks(list(same), max(1, pixels // (width * height))):
                for sample, tensors in zip(some, self._through_vae(some), strict=True):
                    self.latent_cache.put(sample.picture_id, tensors)
                    found[sample.picture_id] = tensors
        if fit.parks_frozen:
            self.latent_cache.leave_gpu()
            self.vae.park()
        return found

    def _through_vae(self, samples: Sequence[PictureSample]) -> list[Tensors]:
        try:
            encoded = self.vae.posteriors([sample.pixels() for sample in samples])
            return [each | latent_mask(sample, each["mean"]) for sample, each in zip(samples, encoded, strict=True)]
        except BadSample as reason:
            raise SpotfitError(f"{samples[0].id.shard} no longer decodes ({reason}).\nCheck the disk.") from None

    def park_unneeded(self) -> None:
        """After a whole epoch: parks the VAE, if all its outputs are cached. With flips, later epochs add more."""
        if self.latent_cache.takes_all and not self.flips:
            self.vae.park()


def chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]

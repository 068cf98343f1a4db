"""Keeps the outputs of frozen encoders, so that later epochs need not compute them."""

import shutil
from pathlib import Path
from typing import Literal

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load, save

from spotfit.console import log, size_text
from spotfit.storage.store import replacing
from train.gpu.device import Device
from train.host_memory import usable_memory
from train.session import Session

Tensors = dict[str, torch.Tensor]
Place = Literal["gpu", "ram", "disk", "none"]
_CHECKSUM_BYTES = 8


def room_for_caches(device: Device, folder: Path, processes: int) -> dict[Place, int]:
    """What each of a task's two caches may take, in order of preference."""
    folder.mkdir(parents=True, exist_ok=True)
    # A resume starts with an empty cache. On the GPU, that could let another micro-batch fit, which rounds otherwise.
    on_gpu = torch.cuda.mem_get_info(device.place)[1] // 40 if device.is_gpu and not device.deterministic else 0
    return {
        "gpu": on_gpu,
        "ram": usable_memory().available // (8 * processes),
        "disk": shutil.disk_usage(folder).free // 6,
    }


def choose_place(
    setting: Place | Literal["auto"], size: int, passes: float, room: dict[Place, int], processes: int
) -> tuple[Place, str]:
    """Where a cache of `size` bytes goes, if each entry is used `passes` times, and why."""
    if setting == "gpu" and not room["gpu"]:
        setting = "ram"
    if setting != "auto":
        return setting, "as data.cache asks"
    if passes <= 1:
        return "none", "each is used once"
    # Processes swap samples from one epoch to the next, so they need a cache that they share.
    for place, free in room.items():
        if size <= free and (processes == 1 or place == "disk"):
            return place, f"about {size_text(size)}"
    return "none", f"{size_text(size)} would not fit"


class OutputCache:
    """Tensors by key, on the GPU, in RAM or on disk. When it is full, it takes no more.

    A key must hold all that decides its value, beyond what `folder`'s name does.
    """

    def __init__(self, place: Place, capacity: int, folder: Path, device: Device) -> None:
        self.place, self.room, self.folder, self.device = place, capacity, folder, device
        self.held: dict[str, Tensors] = {}
        self.takes_all = place != "none"

    def _path(self, key: str) -> Path:
        name = xxhash.xxh3_128_hexdigest(key.encode())
        return self.folder / name[:2] / name

    def __contains__(self, key: str) -> bool:
        return self._path(key).exists() if self.place == "disk" else key in self.held

    def get(self, key: str) -> Tensors | None:
        tensors = self._read(key) if self.place == "disk" else self.held.get(key)
        return tensors and {name: self.device.send(each) for name, each in tensors.items()}

    def _read(self, key: str) -> Tensors | None:
        try:
            content = self._path(key).read_bytes()
            checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            return load(body) if xxhash.xxh3_64_digest(body) == checksum else None  # a power cut can tear a file
        except (FileNotFoundError, SafetensorError):
            return None

    def put(self, key: str, tensors: Tensors) -> None:
        if not self.takes_all:
            return
        self.room -= sum(each.nbytes for each in tensors.values())
        try:
            if self.room < 0:
                raise OSError("it has taken its share")
            if self.place == "disk":
                body = save({name: each.cpu().contiguous() for name, each in tensors.items()})
                with replacing(self._path(key)) as partial:
                    partial.write_bytes(xxhash.xxh3_64_digest(body) + body)
            else:
                place = self.device.place if self.place == "gpu" else "cpu"
                self.held[key] = {name: each.to(place, copy=True) for name, each in tensors.items()}
        except OSError as error:
            self.takes_all = False
            log.warning("The %s cache is full (%s). The rest is encoded in every epoch.", self.place, error)

    def leave_gpu(self) -> None:
        if self.place == "gpu":
            self.place = "ram"
            self.held = {
                key: {name: each.cpu() for name, each in tensors.items()} for key, tensors in self.held.items()
            }


def cache_of_texts(what: str, bytes_each: int, folder: Path, session: Session, device: Device) -> OutputCache:
    """The cache for what the frozen model gives for each text. The log calls that `what`."""
    recipe, frozen = session.recipe, session.frozen
    size = frozen.steps_per_epoch * recipe.train.batch_size * bytes_each
    room = room_for_caches(device, folder, session.processes)
    passes = frozen.schedule_steps / frozen.steps_per_epoch * frozen.repeats
    if session.validation or recipe.data.holdout:  # those texts are scored several times
        passes += 1
    place, why = choose_place(recipe.data.cache, size, passes, room, session.processes)
    log.info("%s are %s: %s.", what, "not cached" if place == "none" else f"cached ({place})", why)
    return OutputCache(place, 2 * room.get(place, 0) // (session.processes if place == "disk" else 1), folder, device)

"""Keeps what torch has compiled in the run's store, so that the next machine need not compile it again."""

import contextlib
import platform
import re
from concurrent.futures import Future

import torch
import xxhash
from torch._dynamo.utils import counters
from torch.compiler._cache import CacheArtifactManager, CacheInfo

from spotfit.console import log, size_text
from spotfit.errors import SpotfitError
from spotfit.runfolder.records import COMPILED, FIRST_CLAIM
from spotfit.storage.store import Store
from train.gpu.device import Device
from train.threads import ThreadPool


class CompiledCode:
    """One process's compiled code in the store: a file for each step that compiled something, named by its checksum.

    The compiler tunes its code to the first shapes that it meets, and the tuning decides the rounding. So each process
    takes back the code that it made itself.
    """

    def __init__(self, store: Store, device: Device, rank: int) -> None:
        self.store, self.device, self.rank = store, device, rank
        self.machine = _machine_name(device)
        self.folder = f"{COMPILED}/{self.machine}/{rank}"
        self.stored_keys: set[str] = set()
        self.compiled_afresh = _compiled_afresh()
        self.thread = ThreadPool(1)
        self.uploading: Future[None] | None = None

    def load(self) -> None:
        """Fills torch's caches on this machine from the store. Whatever is missing is compiled again."""
        CacheArtifactManager.clear()
        try:
            self._set_apart()
            names = self.store.names(COMPILED)
            own = [name for name in names if name.startswith(f"{self.machine}/{self.rank}/")]
            size = sum(self._load_file(f"{COMPILED}/{name}") for name in own)
        except (SpotfitError, OSError) as error:
            log.warning("The run's compiled code cannot be read, so it is compiled again.\n%s", error)
            return
        others = sorted({name.partition("/")[0] for name in names} - {self.machine})
        if self.rank == 0 and size:
            log.info("Loaded %s of compiled code from an earlier start.", size_text(size))
        elif self.rank == 0 and others:
            log.info("The run's compiled code is for %s, so it is compiled for %s.", ", ".join(others), self.machine)

    def _set_apart(self) -> None:
        """Keeps a deterministic process from the code that others, with other shapes, left on this machine."""
        claim = (self.store.read(FIRST_CLAIM) or b"") if self.device.deterministic else None
        tag = "" if claim is None else f"{xxhash.xxh3_64_hexdigest(claim)}-{self.rank}"
        torch.compiler.config.cache_key_tag = tag

    def _load_file(self, name: str) -> int:
        """Returns the bytes that it has loaded."""
        content = self.store.read(name) or b""
        contents = None
        if name == self._name_of(content):  # the checksum comes first, as loading unpickles
            with contextlib.suppress(Exception):  # a pickle can fail in any way
                contents = torch.compiler.load_cache_artifacts(content)
        if contents is None:
            log.warning("%s/%s is damaged, so its code is compiled again.", self.store.location, name)
            self.store.remove(name)
            return 0
        self.stored_keys |= _keys(contents)
        return len(content)

    def _name_of(self, content: bytes) -> str:
        return f"{self.folder}/{xxhash.xxh3_128_hexdigest(content)}.bin"

    def save_if_new(self) -> None:
        """Starts to upload what has been compiled since the last call. Most steps have nothing."""
        if not (saved := torch.compiler.save_cache_artifacts()):
            return
        CacheArtifactManager.clear()  # or torch would append to these bytes, and load only the last part
        content, contents = saved
        # torch also lists what it has only loaded. A graph for other shapes may have the key of one that is stored.
        if _keys(contents) <= self.stored_keys and _compiled_afresh() == self.compiled_afresh:
            return
        self.stored_keys |= _keys(contents)
        self.compiled_afresh = _compiled_afresh()
        self.uploading = self.thread.submit(self._upload, content)

    def _upload(self, content: bytes) -> None:
        try:
            self.store.write(self._name_of(content), content)
        except (SpotfitError, OSError) as error:
            log.warning("The compiled code was not stored, so the next machine will compile it again.\n%s", error)

    def finish(self) -> None:
        """Waits until all that has been compiled is stored."""
        self.save_if_new()
        if self.uploading:
            self.uploading.result()


def _machine_name(device: Device) -> str:
    """What decides whether code is worth fetching. torch then checks each graph's own key, which covers the rest."""
    if device.is_gpu:
        processor = f"{torch.cuda.get_device_name(device.place)} cuda {torch.version.cuda}"
    else:
        processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    python = ".".join(platform.python_version_tuple()[:2])
    precision = str(device.dtype).removeprefix("torch.")
    return re.sub(r"[^\w.]+", "-", f"{processor} {precision} torch {torch.__version__} python {python}").lower()


def _keys(contents: CacheInfo) -> set[str]:
    return {key for keys in contents.artifacts.values() for key in keys}


def _compiled_afresh() -> int:
    return counters["inductor"]["fxgraph_cache_miss"]

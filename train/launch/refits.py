"""What running out of memory has taught about one kind of machine, kept for the starts that follow."""

import json

import xxhash
from pydantic import TypeAdapter

from spotfit.console import log
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.specs.fit_policy import MemoryPlan
from train.gpu.preflight import Hardware

_SETTINGS = {"micro_batch", "activation_checkpointing", "sharding", "precision"}


class Refits:
    """The memory plans that restarts have asked for. They are stored in the run, for each machine and settings."""

    def __init__(self, run: RunFolder, recipe: Recipe, hardware: Hardware) -> None:
        machine = ([gpu.name for gpu in hardware.gpus], hardware.processes, recipe.compute.nodes)
        key = xxhash.xxh3_64_hexdigest(repr((machine, recipe.train.model_dump(include=_SETTINGS))).encode())
        self.store, self.prefix = run.store, f"refits/{key}"

    def latest(self) -> tuple[MemoryPlan | None, int]:
        """The last plan, and the attempt that asked for it."""
        for name in reversed(self.store.names(self.prefix)):
            try:
                plan = TypeAdapter(MemoryPlan).validate_json(self.store.read(f"{self.prefix}/{name}") or b"")
                return plan, int(name.removesuffix(".json"))
            except ValueError:
                log.warning("%s/%s/%s is damaged, so the fit is found again.", self.store.location, self.prefix, name)
                self.store.remove(f"{self.prefix}/{name}")
        return None, 0

    def add(self, attempt: int, plan: MemoryPlan) -> None:
        self.store.create(f"{self.prefix}/{attempt:06}.json", json.dumps(plan).encode())

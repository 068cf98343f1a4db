"""What running out of memory has taught about one kind of machine, kept for the starts that follow."""

import json

import xxhash

from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from train.gpu.fitting import Fit, Refit
from train.gpu.preflight import Hardware

_SETTINGS = {"micro_batch", "activation_checkpointing", "sharding", "precision"}


class Refits:
    def __init__(self, run: RunFolder, recipe: Recipe, hardware: Hardware) -> None:
        machine = ([gpu.name for gpu in hardware.gpus], hardware.processes, recipe.compute.nodes)
        key = xxhash.xxh3_64_hexdigest(repr((machine, recipe.train.model_dump(include=_SETTINGS))).encode())
        self.store, self.prefix = run.store, f"refits/{key}"

    def latest(self) -> Refit | None:
        for name in self.store.names(self.prefix)[-1:]:
            fit, sharding = json.loads(self.store.read(f"{self.prefix}/{name}") or b"")
            return Refit(Fit(*fit), sharding)
        return None

    def add(self, attempt: int, refit: Refit) -> None:
        self.store.create(f"{self.prefix}/{attempt:06}.json", json.dumps(refit).encode())

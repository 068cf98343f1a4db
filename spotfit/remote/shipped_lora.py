"""`train.lora.init` on its way to another machine."""

import contextlib
import os
from pathlib import Path

import xxhash

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from spotfit.specs.lora_lookup import fetch_lora
from spotfit.storage.locations import scheme_of
from spotfit.storage.store import Store


class ShippedLora:
    """A local LoRA. Unlike a parcel, it is named by its path and not its content, so a resume can do without it."""

    def __init__(self, location: str, recipe: Recipe) -> None:
        in_project = location if scheme_of(recipe.output) else os.path.relpath(location, recipe.output)  # it may move
        self.key = f"uploads/init-{xxhash.xxh3_64_hexdigest(ascii((recipe.name, in_project)).encode())}"
        """Its folder in the remote store."""
        self.files: dict[str, Path] = {}
        with contextlib.suppress(SpotfitError):  # `Shipment.check_initial_lora` tells, if the run needs it
            self.files = fetch_lora(location).by_usual_name

    def send(self, store: Store) -> None:
        if self.files:
            store.remove(self.key)  # what the same path held before
        for name, path in self.files.items():
            store.upload(path, f"{self.key}/{name}")

"""The model that a run started from, as the Hub knows it, and its licence."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import yaml
from huggingface_hub import metadata_load

from spotfit.errors import SpotfitError
from spotfit.publishing.chosen_model import ChosenModel
from spotfit.publishing.cleaned_files import stated_base
from spotfit.publishing.hub import Files, Hub, is_hub_id
from spotfit.publishing.private_text import is_place
from spotfit.recipe.schema import NO_MODEL
from spotfit.runfolder.folder import RunFolder
from spotfit.specs.task_spec import spec_of

MOST_EARLIER_RUNS = 20


@dataclass(frozen=True)
class BaseModel:
    """Where a model comes from."""

    name: str | None = None
    """The nearest ancestor that is on the Hub."""
    revision: str | None = None
    is_direct: bool = False
    """Whether the run started from that very model, so that an adapter belongs on it."""
    licence: dict[str, Any] = field(default_factory=dict)
    """The keys of its card that state the licence. Empty if that is not known."""

    @property
    def for_adapters(self) -> tuple[str | None, str | None]:
        """The name and the revision on which an adapter is loaded."""
        return (self.name, self.revision) if self.is_direct else (None, None)


def named_base(named: str, hub: Hub) -> BaseModel:
    """The base that `--base` names, as NAME or NAME@REVISION."""
    name, _, revision = named.partition("@")
    if not (found := _on_the_hub(hub, name, revision or None, is_direct=True)):
        raise SpotfitError(f"--base: the Hub shows no model {named}.\nCheck the name, and that the token may read it.")
    return found


def find_base(model: ChosenModel, files: Files, hub: Hub) -> BaseModel:
    """The base that the adapter's files name, else the one that the recipe leads to."""
    stated = stated_base(files)
    if stated and _names_the_hub(model, stated[0]):
        (name, revision), is_direct = stated, True
    else:
        name, revision, is_direct = _first_model(model)
        is_direct &= not stated  # the adapter belongs on some local model, whatever the recipe says
    name, _, named_revision = name.partition("@") if not is_place(name) else (name, "", "")
    if not _names_the_hub(model, name):
        return BaseModel(licence=_licence(_local_card(name), None))
    if found := _on_the_hub(hub, name, revision := revision or named_revision or None, is_direct):
        return found
    # Spotfit's own tasks did load it from the Hub. A script may have meant anything by that name.
    return BaseModel(name, revision, is_direct) if spec_of(model.recipe).models else BaseModel()


def _on_the_hub(hub: Hub, name: str, revision: str | None, is_direct: bool) -> BaseModel | None:
    if not (found := hub.model(name, revision)):
        return None
    card = found.card_data.to_dict() if found.card_data else {}
    return BaseModel(found.id, revision, is_direct, _licence(card, f"{hub.address(found.id)}/blob/main/"))


def _names_the_hub(model: ChosenModel, name: str) -> bool:
    return is_hub_id(name) and name != NO_MODEL and not model.recipe.rules.is_tiny_model(name)


def _first_model(model: ChosenModel) -> tuple[str, str | None, bool]:
    """The `model` of the first in a line of runs, its revision, and whether that run is this one."""
    recipe, frozen = model.recipe, model.frozen
    for _ in range(MOST_EARLIER_RUNS):
        location, earlier = recipe.model.rstrip("/").removesuffix("/model").partition("/snapshots/")[0], None
        with contextlib.suppress(SpotfitError, OSError):  # it may be gone, or on a machine that is
            earlier = RunFolder(location).read_recipe() if is_place(location) else None
        if not earlier:
            break
        recipe, frozen = earlier
    return recipe.model, frozen.model_revision, recipe is model.recipe


def _local_card(folder: str) -> Mapping[str, Any]:
    with contextlib.suppress(OSError, ValueError, yaml.YAMLError):
        return (metadata_load(Path(folder, "README.md")) if is_place(folder) else None) or {}
    return {}


def _licence(card: Mapping[str, Any], files_at: str | None) -> dict[str, Any]:
    """A card's licence. Its link may be a file's name, which would lead nowhere from another repository."""
    named = card.get("license")
    names = named if isinstance(named, list) else [named]
    if not (names and all(name and isinstance(name, str) for name in names)) or names == ["unknown"]:
        return {}
    licence = {"license": named}
    if isinstance(name := card.get("license_name"), str):
        licence["license_name"] = name
    if isinstance(link := card.get("license_link"), str):
        with contextlib.suppress(ValueError):
            if (link := urljoin(files_at or "", link)).startswith(("https://", "http://")):
                licence["license_link"] = link
    return licence

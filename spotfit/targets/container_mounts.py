"""What a container on this machine must see. Every path is the same inside as outside."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spotfit.inputs.folder_contents import walk
from spotfit.paths import cache_folder, scratch_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.job import Inspection
from spotfit.specs.lora_lookup import PEFT_CONFIG, PEFT_FILE
from spotfit.specs.model_lookup import find_model
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import scheme_of
from spotfit.storage.patterns import split_pattern
from spotfit.storage.raw_names import require_utf8
from spotfit.targets.target import is_as_first_read

MAX_LINK_HOPS = 8
_OR_NATIVE = "Rename it, or use --on native."
_LOGIN_FOLDERS = {"s3": ".aws", "gs": ".config/gcloud", "az": ".azure"}
_LOGIN_FILES = ("GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_CA_BUNDLE")


class _Mount(NamedTuple):
    """What the container sees at one path."""

    source: Path
    is_writable: bool


def hub_folders() -> dict[str, str]:
    """The Hugging Face caches, by the variables that name them."""
    from huggingface_hub import constants

    return {"HF_HOME": constants.HF_HOME, "HF_HUB_CACHE": constants.HF_HUB_CACHE}


def container_home() -> Path:
    return cache_folder() / "home"


def refuse_unmountable(recipe: Recipe) -> None:
    """Refuses, before any image is built, the recipe's paths that the engine's JSON cannot carry."""
    require_utf8(recipe.model_dump(), "Docker", _OR_NATIVE)


def mounts_for(recipe: Recipe, inspection: Inspection | None) -> list[dict[str, object]]:
    """The container's bind mounts, as the Engine API takes them. Inputs are read-only."""
    written = [cache_folder(), container_home(), scratch_folder(recipe.compute.scratch)]
    written += map(Path, hub_folders().values())
    if inspection:
        written.append(Path(inspection.sheet).parent)
        if inspection.export:
            written.append(Path(inspection.export))
    elif not scheme_of(recipe.output):
        written.append(Path(recipe.output))
    for folder in written:
        folder.mkdir(parents=True, exist_ok=True)  # Docker would make it as root

    wanted = dict.fromkeys(read_paths(recipe, inspection), False) | dict.fromkeys(written, True)
    mounts = [
        {"Type": "bind", "Source": str(mount.source), "Target": str(path), "ReadOnly": not mount.is_writable}
        for path, mount in (_fewest_mounts(wanted) | _logins(recipe)).items()
    ]
    require_utf8(mounts, "Docker", _OR_NATIVE)  # such as a link's target
    return mounts


def _fewest_mounts(wanted: dict[Path, bool]) -> dict[Path, _Mount]:
    """The mounts that show these paths, each writable if it says so. A path inside another's mount may need none."""
    mounts: dict[Path, _Mount] = {}
    for path in sorted(wanted):
        source, is_writable = path.resolve(), wanted[path]
        outer = next((folder for folder in path.parents if folder in mounts), None)
        if outer and source != mounts[outer].source / path.relative_to(outer):
            path, outer = source, None  # it is a link inside another mount, and the container will follow it
        if not outer or (is_writable and not mounts[outer].is_writable):
            was_writable = path in mounts and mounts[path].is_writable
            mounts[path] = _Mount(source, is_writable or was_writable)
    return mounts


def _locations(recipe: Recipe) -> list[str]:
    """Where the recipe's data is."""
    sources = [source.path for source in (*recipe.data.source, *recipe.data.validation)]
    return [*sources, *filter(None, [recipe.data.metadata, recipe.data.mask_folder])]


def _data_files(recipe: Recipe, inspection: Inspection | None) -> Iterator[Path]:
    """The local files of the sources, any of which may be a link to another folder."""
    as_first_read = not inspection and is_as_first_read(recipe)
    for key, sources in (("data.source", recipe.data.source), ("data.validation", recipe.data.validation)):
        for source in sources:
            if not scheme_of(source.path):
                shards = spec_of(recipe).data.shards([source], key=key, as_first_read=as_first_read, data=recipe.data)
                yield from (path for shard in shards for path in shard.local_paths())
                yield from {Path(table.file.url) for shard in shards for table in shard.tables}


def read_paths(recipe: Recipe, inspection: Inspection | None) -> Iterator[Path]:
    """The local paths that the job reads, and those that links among them lead to."""
    roots = [Path(split_pattern(location)[0]) for location in _locations(recipe) if not scheme_of(location)]
    files = list(roots)
    files += _data_files(recipe, inspection)
    models = [Path(name) for name in (recipe.model, recipe.base_model or "") if os.path.isabs(name)]
    model: ModelSource | None = find_model(recipe) if models and not inspection else None
    while model:
        if os.path.isabs(model.location):
            models.append(Path(model.location))
        model = model.base
    if os.path.isabs(init := recipe.train.lora.init or ""):
        models += [Path(init), *([Path(init).with_name(PEFT_CONFIG)] if init.endswith(PEFT_FILE) else [])]
    for root in filter(Path.exists, models):
        roots.append(root)
        if root.is_dir():
            files += (root / name for name in walk(str(root)))
    if program := spec_of(recipe).program_files(recipe):
        roots.append(Path(recipe.script.file).parent)
        files += program.values()
    yield from roots
    yield from filter(Path.is_file, (Path(os.environ.get(name, "")) for name in _LOGIN_FILES))
    for path in {*files} | _folders_between(files, roots):
        yield from _link_targets(path)


def _folders_between(files: list[Path], roots: list[Path]) -> set[Path]:
    """The folders from each root down to its files. Any of them may be a link that leads out of the mount."""
    folders = {folder for parent in {file.parent for file in files} for folder in (parent, *parent.parents)}
    return {folder for folder in folders if any(root in folder.parents for root in roots)}


def _link_targets(path: Path) -> Iterator[Path]:
    """What must be mounted for each hop, if the path is a link."""
    for _ in range(MAX_LINK_HOPS):
        if not (path.is_symlink() and path.exists()):
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))
        if not path.exists():
            return
        yield path if path.is_dir() or len(path.parts) < 4 else path.parent  # one mount for a folder of targets


def _logins(recipe: Recipe) -> dict[Path, _Mount]:
    """The mounts of the user's login folders, only for the stores that the recipe names."""
    named = (*_locations(recipe), recipe.output, recipe.model, recipe.train.lora.init or "")
    schemes = {scheme_of(location) for location in named}
    logins = {}
    for scheme, name in _LOGIN_FOLDERS.items():
        if scheme in schemes and (Path.home() / name).is_dir():
            (container_home() / name).mkdir(parents=True, exist_ok=True)
            logins[container_home() / name] = _Mount((Path.home() / name).resolve(), is_writable=False)
    return logins

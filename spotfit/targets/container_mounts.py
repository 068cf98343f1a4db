"""What a container on this machine must see. Every path is the same inside as outside."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from spotfit.inputs.folder_contents import walk
from spotfit.paths import cache_folder, scratch_folder
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.job import Inspection
from spotfit.specs.model_lookup import find_model
from spotfit.specs.model_sources import ModelSource
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import scheme_of

MAX_LINK_HOPS = 8
_LOGIN_FOLDERS = {"s3": ".aws", "gs": ".config/gcloud", "az": ".azure"}
_LOGIN_FILES = ("GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_CA_BUNDLE")


def hub_folders() -> dict[str, str]:
    from huggingface_hub import constants

    return {"HF_HOME": constants.HF_HOME, "HF_HUB_CACHE": constants.HF_HUB_CACHE}


def container_home() -> Path:
    return cache_folder() / "home"


def mounts_for(recipe: Recipe, inspection: Inspection | None) -> list[dict[str, object]]:
    written = [cache_folder(), container_home(), scratch_folder(recipe.compute.scratch)]
    written += map(Path, hub_folders().values())
    if inspection:
        written += [Path(inspection.sheet).parent, *([Path(inspection.export)] if inspection.export else [])]
    elif not scheme_of(recipe.output):
        written.append(Path(recipe.output))
    for folder in written:
        folder.mkdir(parents=True, exist_ok=True)  # Docker would make it as root

    wanted = dict.fromkeys(read_paths(recipe, inspection), False) | dict.fromkeys(written, True)
    mounts: dict[Path, tuple[Path, bool]] = {}
    for path in sorted(wanted):
        source, is_writable = path.resolve(), wanted[path]
        outer = next((folder for folder in path.parents if folder in mounts), None)
        if outer and source != mounts[outer][0] / path.relative_to(outer):
            path, outer = source, None  # it is a link inside another mount, and the container will follow it
        if not outer or is_writable > mounts[outer][1]:
            mounts[path] = (source, is_writable or mounts.get(path, (path, False))[1])
    mounts |= _logins(recipe)
    return [
        {"Type": "bind", "Source": str(source), "Target": str(path), "ReadOnly": not is_writable}
        for path, (source, is_writable) in mounts.items()
    ]


def _locations(recipe: Recipe) -> list[str]:
    sources = [source.path for source in (*recipe.data.source, *recipe.data.validation)]
    return [*sources, *filter(None, [recipe.data.metadata])]


def read_paths(recipe: Recipe, inspection: Inspection | None) -> Iterator[Path]:
    roots = [_fixed_part(location) for location in _locations(recipe) if not scheme_of(location)]
    files = list(roots)
    for source in (*recipe.data.source, *recipe.data.validation):
        if not scheme_of(source.path):
            files += (path for shard in spec_of(recipe).data.shards([source]) for path in shard.local_paths())
    models = [Path(name) for name in (recipe.model, recipe.base_model or "") if os.path.isabs(name)]
    model: ModelSource | None = find_model(recipe) if models and not inspection else None
    while model:
        models += [Path(model.location)] * os.path.isabs(model.location)
        model = model.base
    for root in filter(Path.exists, models):
        roots.append(root)
        files += (root / name for name in (walk(str(root)) if root.is_dir() else ()))
    if program := spec_of(recipe).program_files(recipe):
        roots.append(Path(recipe.script.file).parent)
        files += program.values()
    yield from roots
    yield from filter(Path.is_file, (Path(os.environ.get(name, "")) for name in _LOGIN_FILES))
    for path in {*files} | _folders_between(files, roots):
        yield from _link_targets(path)


def _folders_between(files: list[Path], roots: list[Path]) -> set[Path]:
    """Any of them may be a link that leads out of the mount."""
    folders = {folder for parent in {file.parent for file in files} for folder in (parent, *parent.parents)}
    return {folder for folder in folders if any(root in folder.parents for root in roots)}


def _link_targets(path: Path) -> Iterator[Path]:
    for _ in range(MAX_LINK_HOPS):
        if not (path.is_symlink() and path.exists()):
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))
        if not path.exists():
            return
        yield path if path.is_dir() or len(path.parts) < 4 else path.parent  # one mount for a folder of targets


def _fixed_part(location: str) -> Path:
    if os.path.exists(location):
        return Path(location)
    return Path(re.sub(r"/[^/]*[*?\[{].*", "", location, flags=re.DOTALL))


def _logins(recipe: Recipe) -> dict[Path, tuple[Path, bool]]:
    """Only those of the stores that the recipe names."""
    schemes = {scheme_of(location) for location in (*_locations(recipe), recipe.output, recipe.model)}
    logins = {}
    for scheme, name in _LOGIN_FOLDERS.items():
        if scheme in schemes and (Path.home() / name).is_dir():
            (container_home() / name).mkdir(parents=True, exist_ok=True)
            logins[container_home() / name] = ((Path.home() / name).resolve(), False)
    return logins

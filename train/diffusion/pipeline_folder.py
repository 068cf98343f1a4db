"""Whatever `model` names, as one folder in diffusers' layout. Its files are links; nothing is copied."""

import json
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import xxhash

from spotfit.errors import SpotfitError
from spotfit.inputs.folder_contents import walk
from spotfit.inputs.pipeline_files import INDEX, VARIANT, chosen_files
from spotfit.inputs.weight_files import safetensors_header
from spotfit.recipe.schema import Recipe
from spotfit.runfolder.folder import RunFolder
from spotfit.specs.families.family_registry import family_of
from spotfit.specs.model_sources import ModelSource
from spotfit.storage.locks import locked
from spotfit.storage.raw_names import under_utf8_name
from spotfit.storage.seals import is_sealed, seal
from spotfit.storage.store import replacing
from train.models.downloads import hub_files, run_output

SCHEDULER = "scheduler/scheduler_config.json"


def fetch_pipeline(source: ModelSource, recipe: Recipe, scratch: Path) -> None:
    model_files(source, family_of(source).parts_used(recipe), scratch)


def _is_tokenizer(part: str) -> bool:
    return part.startswith("tokenizer")


def assemble(source: ModelSource, parts: Collection[str], folder: Path, scratch: Path) -> None:
    """Makes `folder` a pipeline with these parts. Several processes may ask at once."""
    family = family_of(source)
    with locked(folder.with_suffix(".lock")):
        if (folder / INDEX).exists():
            return
        shutil.rmtree(folder, ignore_errors=True)
        files = model_files(source, parts, scratch)
        index = json.loads(files.pop(INDEX).read_bytes())
        for name, path in files.items():
            # A 16-bit variant takes the plain name, so that an export loads with no extra argument.
            (link := folder / VARIANT.sub("", name)).parent.mkdir(parents=True, exist_ok=True)
            if ".index." in name and VARIANT.search(name):
                link.write_text(VARIANT.sub("", path.read_text()))
            else:
                link.symlink_to(path.resolve())
        for part in family.parts:
            needs_weights = not (_is_tokenizer(part) or part == "scheduler")
            if (folder / part).is_dir() and (not needs_weights or any((folder / part).glob("*.safetensors"))):
                continue
            if part in family.optional_parts:
                index |= dict.fromkeys(family.optional_parts, (None, None))
            elif part in parts:
                raise SpotfitError(f"model: {source.location} has no safetensors for its {part}.\nDownload it whole.")
        # A part is a list. The rest are the pipeline's own settings, such as whether it is distilled.
        settings = [key for key, value in index.items() if not (key.startswith("_") or isinstance(value, list))]
        index = {key: value for key, value in index.items() if key in (*family.parts, *settings, "_diffusers_version")}
        (folder / INDEX).write_text(json.dumps({"_class_name": family.pipeline, **index}, indent=2))


def model_files(
    source: ModelSource, parts: Collection[str], scratch: Path, without_weights: Collection[str] = ()
) -> dict[str, Path]:
    """The parts' files, by their names in a pipeline. It downloads, builds or converts what is missing."""
    if source.kind == "hub":
        choice = (sorted(parts), sorted(without_weights))
        return hub_files(source, INDEX, lambda names: chosen_files(names, parts, without_weights), choice)
    if source.kind == "adapter":
        assert source.base
        return model_files(source.base, parts, scratch, without_weights)
    if source.snapshot:
        return _from_snapshot(source, parts, scratch)
    if source.kind == "file":
        return _from_single_file(source, parts, scratch)
    if source.kind == "tiny":
        build = resolve_name(family_of(source).tiny_builder)
        root = build(tokenizers_only=all(map(_is_tokenizer, parts)))
    else:
        root = run_output(source, scratch) if source.kind == "run" else under_utf8_name(Path(source.location), scratch)
    return {name: root / name for name in chosen_files(list(walk(str(root))), parts, without_weights)}


def _from_snapshot(source: ModelSource, parts: Collection[str], scratch: Path) -> dict[str, Path]:
    """A full run's frozen parts, with the denoiser of one of its snapshots."""
    run, into = RunFolder(source.location), scratch / "models" / str(source.revision)
    files: dict[str, Path] = {}
    frozen = [part for part in parts if part != family_of(source).denoiser]
    for name, wanted in ((run.frozen_parts(), frozen), (str(source.snapshot), parts)):
        if not (manifest := run.read_manifest(name)):
            raise run.without_manifest(name)
        chosen = chosen_files(list(manifest.files), wanted)
        with locked(into.with_suffix(".lock")):
            _, folder = run.fetch(name, into, leave_out=manifest.files.keys() - chosen)
        files |= {file: under_utf8_name(folder, scratch) / file for file in chosen}
    return files


def _from_single_file(source: ModelSource, parts: Collection[str], scratch: Path) -> dict[str, Path]:
    assert source.base
    family, keys = family_of(source), safetensors_header(Path(source.location))
    held = [part for part, prefix in family.single_file_parts.items() if any(key.startswith(prefix) for key in keys)]
    held = [part for part in (family.denoiser, *held) if part in parts]
    files = model_files(source.base, parts, scratch, without_weights=held)
    for part in held:
        convert_part = resolve_name(family.single_file_converter)
        weights = "diffusion_pytorch_model.safetensors" if part in (family.denoiser, "vae") else "model.safetensors"
        converted = scratch / "models" / str(source.revision) / part / weights
        with locked(converted.with_suffix(".lock")):
            if not is_sealed(converted):
                single_file = under_utf8_name(Path(source.location), scratch)
                with replacing(converted) as partial:
                    convert_part(single_file, part, files[f"{part}/config.json"], partial)
                seal(converted)
        files[f"{part}/{weights}"] = converted
    if SCHEDULER in files and (settings := family.scheduler_of_single_file(keys)):
        files[SCHEDULER] = _changed_copy(files[SCHEDULER], settings, scratch / "models" / str(source.revision))
    return files


def _changed_copy(config_file: Path, settings: Mapping[str, Any], folder: Path) -> Path:
    text = json.dumps({**json.loads(config_file.read_bytes()), **settings}, indent=2)
    copy = folder / f"{xxhash.xxh3_64_hexdigest(text.encode())}.json"  # runs with other bases share the folder
    with locked(copy.with_suffix(".lock")), replacing(copy) as partial:
        partial.write_text(text)
    return copy

"""Whatever `model` names, as one folder in diffusers' layout. Its files are links; nothing is copied."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path

from spotfit.errors import SpotfitError
from spotfit.inputs.folders import walk
from spotfit.inputs.models import ADAPTER_FILE, PIPELINE, ModelSource, safetensors_header
from spotfit.inputs.pipeline_files import INDEX, PARTS, T5_PARTS, TOKENIZERS, VARIANT, chosen_files
from spotfit.storage.locks import locked
from spotfit.storage.store import replacing
from train.tasks.files import hub_files, run_output

SINGLE_FILE_PREFIXES = {
    "vae": "first_stage_model.",
    "text_encoder": "text_encoders.clip_l.",
    "text_encoder_2": "text_encoders.clip_g.",
    "text_encoder_3": "text_encoders.t5xxl.",
}


def assemble(source: ModelSource, parts: Collection[str], folder: Path, scratch: Path) -> None:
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
        for part in PARTS:
            has_weights = part in (*TOKENIZERS, "scheduler") or any((folder / part).glob("*.safetensors"))
            if part in T5_PARTS and not ((folder / part).is_dir() and has_weights):
                index |= dict.fromkeys(T5_PARTS, (None, None))
            elif part in parts and not ((folder / part).is_dir() and has_weights):
                raise SpotfitError(f"model: {source.location} has no safetensors for its {part}.\nDownload it whole.")
        index = {key: value for key, value in index.items() if key in PARTS or key == "_diffusers_version"}
        (folder / INDEX).write_text(json.dumps({"_class_name": PIPELINE, **index}, indent=2))


def model_files(
    source: ModelSource, parts: Collection[str], scratch: Path, without_weights: Collection[str] = ()
) -> dict[str, Path]:
    """Downloads, builds or converts what is missing."""
    if source.kind == "hub":
        choice = (sorted(parts), sorted(without_weights))
        return hub_files(source, INDEX, lambda names: chosen_files(names, parts, without_weights), choice)
    if source.kind == "adapter":
        assert source.base
        return model_files(source.base, parts, scratch, without_weights)
    if source.kind == "file":
        return _from_single_file(source, parts, scratch)
    if source.kind == "tiny":
        from train.tasks.sd3.tiny import tiny_model

        root = tiny_model(tokenizers_only=set(parts) <= set(TOKENIZERS))
    else:
        root = run_output(source, scratch) if source.kind == "run" else Path(source.location)
    return {name: root / name for name in chosen_files(list(walk(str(root))), parts, without_weights)}


def earlier_adapter(source: ModelSource, scratch: Path) -> Path | None:
    return run_output(source, scratch) / ADAPTER_FILE if source.kind == "adapter" else None


def _from_single_file(source: ModelSource, parts: Collection[str], scratch: Path) -> dict[str, Path]:
    assert source.base
    keys = safetensors_header(Path(source.location))
    held = [part for part, prefix in SINGLE_FILE_PREFIXES.items() if any(key.startswith(prefix) for key in keys)]
    held = [part for part in ("transformer", *held) if part in parts]
    files = model_files(source.base, parts, scratch, without_weights=held)
    for part in held:
        from train.tasks.sd3.single_file import convert_part

        weights = "diffusion_pytorch_model.safetensors" if part in ("transformer", "vae") else "model.safetensors"
        converted = scratch / "models" / str(source.revision) / part / weights
        with locked(converted.with_suffix(".lock")):
            if not converted.exists():
                with replacing(converted) as partial:
                    convert_part(Path(source.location), part, files[f"{part}/config.json"], partial)
        files[f"{part}/{weights}"] = converted
    return files
